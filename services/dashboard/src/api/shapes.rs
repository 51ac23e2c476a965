//! The library's types as the API shows them. Spelling them out keeps the API still when the
//! library adds a field, and keeps large data out of lists.

use hostling::ServiceSnapshot;
use hostling::scheduler::{
    Counts, FailedRun, JobInfo, Minute, NodeInfo, Outcome, RunRecord, RunningRun, TriggerInfo,
};
use hostling::throttle::Stats;
use serde_json::{Value, json};

use crate::outcome::outcome_name;

pub(super) fn job_summary(job: &JobInfo) -> Value {
    json!({
        "key": job.key,
        "group": job.key.group(),
        "description": job.description,
        "paused": job.paused,
        "orphaned": job.orphaned,
        "triggers": job.triggers,
        "schedule": job.next_trigger.as_ref().map(|trigger| &trigger.schedule),
        "next_run": job.next_run().filter(|_| !job.orphaned),
        "last_run": job.last_run,
        "running": job.running,
        "waiting": job.waiting,
        "counts": counts(job.counts),
        "recent": job.recent.iter().map(outcome_name).collect::<Value>(),
    })
}

pub(super) fn job(job: &JobInfo) -> Value {
    let mut shape = job_summary(job);
    shape["data"] = json!(job.data);
    shape["handler"] = json!(job.handler);
    shape["durable"] = json!(job.durable);
    shape["overlap"] = json!(job.overlap);
    shape["misfire"] = json!(job.misfire);
    shape["max_concurrency"] = json!(job.max_concurrency);
    shape["throttle"] = json!(job.throttle);
    shape["timeout_seconds"] = json!(job.timeout.map(|timeout| timeout.as_secs_f64()));
    shape
}

pub(super) fn trigger(trigger: &TriggerInfo) -> Value {
    json!({
        "name": trigger.name,
        "schedule": trigger.schedule,
        "cron": trigger.cron,
        "data": trigger.data,
        "priority": trigger.priority,
        "paused": trigger.paused,
        "orphaned": trigger.orphaned,
        "next_run": trigger.next_run.filter(|_| !trigger.paused && !trigger.orphaned),
        "last_run": trigger.last_run,
        "remaining": trigger.remaining,
    })
}

pub(super) fn attempt(record: &RunRecord) -> Value {
    json!({
        "run": record.id,
        "job": record.job,
        "trigger": record.trigger,
        "attempt": record.attempt,
        "scheduled_at": record.scheduled_at,
        "started_at": record.started_at,
        "duration_seconds": record.duration.as_secs_f64(),
        "outcome": outcome_name(&record.outcome),
        "error": match &record.outcome {
            Outcome::Failed(error) => Some(error),
            _ => None,
        },
        "output": record.output,
    })
}

pub(super) fn running_run(run: &RunningRun) -> Value {
    json!({
        "run": run.id,
        "job": run.job,
        "trigger": run.trigger,
        "attempt": run.attempt,
        "started_at": run.started_at,
        "node": run.node,
    })
}

pub(super) fn failed_run(run: &FailedRun) -> Value {
    let mut shape = attempt(&run.last_attempt);
    shape["data"] = json!(run.data);
    shape
}

pub(super) fn minute(minute: &Minute) -> Value {
    let mut shape = counts(minute.counts);
    shape["start"] = json!(minute.start);
    shape
}

pub(super) fn node(node: &NodeInfo) -> Value {
    json!({
        "name": node.name,
        "started_at": node.started_at,
        "seen_at": node.seen_at,
        "runs": node.runs,
        "is_this_process": node.is_this_process,
    })
}

pub(super) fn service(service: &ServiceSnapshot) -> Value {
    json!({
        "name": service.name,
        "supervisor": service.supervisor,
        "state": service.state,
        "restarts": service.restarts,
        "failures": service.failures,
        "last_error": service.last_error,
        "last_failed_at": service.last_failed_at,
        "next_restart_at": service.next_restart_at,
        "started_at": service.started_at,
        "start_seconds": service.start_took.map(|took| took.as_secs_f64()),
        "stop_seconds": service.stop_took.map(|took| took.as_secs_f64()),
    })
}

pub(super) fn throttle(name: &str, stats: &Stats) -> Value {
    json!({
        "name": name,
        "limits": stats.limits.to_string(),
        "running": stats.running,
        "waiting": stats.waiting,
        "started": stats.started,
        "refused": stats.refused,
        "reservoir": stats.reservoir,
        "paused_seconds": stats.paused_for.map(|pause| pause.as_secs_f64()),
        "stopped": stats.stopped,
    })
}

fn counts(counts: Counts) -> Value {
    json!({ "succeeded": counts.succeeded, "failed": counts.failed, "skipped": counts.skipped })
}
