//! The library's types as the API shows them. Spelling them out keeps the API still when the
//! library adds a field, and keeps large data out of lists.

use hostling::ServiceSnapshot;
use hostling::scheduler::{
    Counts, FailedRun, FailureGroup, JobInfo, Minute, NodeInfo, Outcome, PartitionInfo, RunInfo,
    RunRecord, RunningRun, Scope, TriggerInfo,
};
use hostling::throttle::Stats;
use serde_json::{Value, json};

use crate::outcome::outcome_name;
use crate::service_output;

/// How many characters a list has of a run's data, error and output. It is more than failures are
/// grouped by, so a group's `error` finds its runs.
const EXCERPT: usize = 300;

pub(super) fn job_summary(job: &JobInfo) -> Value {
    // A trigger that is not paused by name comes first, if there is one.
    let next_trigger = job.next_trigger.iter().flat_map(|it| &it.paused_by);
    let triggers = next_trigger.filter(|scope| matches!(scope, Scope::Trigger(..)));
    json!({
        "key": job.key,
        "group": job.key.group(),
        "description": job.description,
        "paused": job.paused,
        "paused_by": job.paused_by.iter().chain(triggers).map(switch).collect::<Value>(),
        "orphaned": job.orphaned,
        "triggers": job.triggers,
        "schedule": job.next_trigger.as_ref().map(|trigger| &trigger.schedule),
        "next_run": job.next_run().filter(|_| !job.orphaned),
        "last_run": job.last_run,
        "last_success": job.last_success,
        "running": job.running,
        "waiting": job.waiting,
        "ready_since": job.ready_since,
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
    shape["per_partition"] = json!(job.per_partition.as_ref().map(ToString::to_string));
    shape["ordered_per_partition"] = json!(job.ordered_per_partition);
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
        "paused_by": trigger.paused_by.iter().map(switch).collect::<Value>(),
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
        "error": error(&record.outcome),
        "output": record.output,
        "output_cut": record.is_output_cut(),
    })
}

pub(super) fn run_summary(run: &RunInfo) -> Value {
    let output = run
        .attempts
        .last()
        .map_or("", |last| last.output.trim_end());
    let data = (!run.data.is_empty()).then(|| run.data.to_string());
    let mut shape = run_state(run);
    shape["error"] = json!(last_outcome(run).and_then(error).map(start_of));
    shape["data_start"] = json!(data.as_deref().map(start_of));
    shape["output_end"] = json!(end_of(output));
    shape
}

pub(super) fn run(run: &RunInfo) -> Value {
    let mut shape = run_state(run);
    shape["error"] = json!(last_outcome(run).and_then(error));
    shape["priority"] = json!(run.priority);
    shape["after"] = json!(run.after);
    shape["data"] = json!(run.data);
    shape["meta"] = json!(run.meta);
    shape["steps"] = json!(run.steps);
    shape["attempts"] = run.attempts.iter().map(attempt).collect();
    shape["result"] = json!(run.result);
    shape
}

fn run_state(run: &RunInfo) -> Value {
    json!({
        "run": run.id,
        "job": run.job,
        "trigger": run.trigger,
        "partition": run.partition,
        "state": run.state,
        "stopping": run.stopping,
        "waiting_for": run.waiting_for,
        "held_by": run.held_by,
        "attempt": run.attempt,
        "scheduled_at": run.scheduled_at,
        "due_at": run.due_at,
        "started_at": run.started_at,
        "ended_at": run.ended_at,
        "node": run.node,
        "progress": run.progress.map(|it| json!({ "done": it.done, "total": it.total })),
        "outcome": last_outcome(run).map(outcome_name),
    })
}

pub(super) fn failure_group(group: &FailureGroup) -> Value {
    json!({
        "job": group.job,
        "outcome": outcome_name(&group.outcome),
        "error": error(&group.outcome).map(start_of),
        "runs": group.runs,
        "newest": group.newest,
        "last_failed_at": group.last_failed_at,
    })
}

pub(super) fn partition(partition: &PartitionInfo) -> Value {
    json!({
        "job": partition.job,
        "partition": partition.key,
        "ready": partition.ready,
        "running": partition.running,
        "held_by": partition.held_by,
        "held_until": partition.held_until,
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
        "is_silent": node.is_silent,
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

pub(super) fn service_with_output(snapshot: &ServiceSnapshot, output: &str) -> Value {
    let mut shape = service(snapshot);
    shape["output"] = json!(output);
    shape["output_cut"] = json!(service_output::is_cut(output));
    shape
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

fn switch(scope: &Scope) -> &'static str {
    match scope {
        Scope::All => "all",
        Scope::Group(_) => "group",
        Scope::Job(_) => "job",
        Scope::Trigger(..) => "trigger",
    }
}

/// The run's, or until it has finished, its last attempt's.
fn last_outcome(run: &RunInfo) -> Option<&Outcome> {
    (run.outcome.as_ref()).or(run.attempts.last().map(|last| &last.outcome))
}

fn error(outcome: &Outcome) -> Option<&str> {
    match outcome {
        Outcome::Failed(error) => Some(error),
        _ => None,
    }
}

fn start_of(text: &str) -> &str {
    (text.char_indices().nth(EXCERPT)).map_or(text, |(end, _)| &text[..end])
}

fn end_of(text: &str) -> &str {
    (text.char_indices().nth_back(EXCERPT - 1)).map_or(text, |(start, _)| &text[start..])
}
