//! `hostling list`, `pause`, `resume` and `remove`.

use std::io::Write;

use anyhow::ensure;
use hostling::Result;
use hostling::scheduler::{JobInfo, Outcome, Query, Scheduler, SchedulerError};
use serde_json::json;

use super::task::Report;
use crate::cli::Switch;
use crate::print;

const IN_USE: &str =
    "is still in use; take it out of each daemon's configuration, and reload them first";

pub async fn find(scheduler: &Scheduler, job: &str) -> Result<JobInfo> {
    let found = scheduler.job(job).await?;
    Ok(found.ok_or_else(|| SchedulerError::UnknownJob(job.into()))?)
}

pub async fn remove(
    scheduler: &Scheduler,
    job: &str,
    trigger: Option<String>,
    out: &mut Report,
) -> Result {
    if let Some(name) = trigger {
        let trigger = scheduler.trigger(job, &name).await?;
        let is_in_use = trigger.is_some_and(|trigger| !trigger.orphaned);
        ensure!(!is_in_use, "the trigger {name:?} {IN_USE}");
        scheduler.remove_trigger(job, &name).await?;
    } else {
        let is_orphaned = find(scheduler, job).await?.orphaned;
        ensure!(is_orphaned, "the job {job:?} {IN_USE}");
        scheduler.remove_job(job).await?;
    }
    Ok(writeln!(out, "Removed.")?)
}

/// Reads the state back, since a resumed job stays paused while its group is.
pub async fn report_switch(scheduler: &Scheduler, switch: Switch, out: &mut Report) -> Result {
    let job = find(scheduler, &switch.job).await?;
    if job.orphaned {
        let note = "no daemon has this job now; if one is running, it uses another store";
        out.notes.push(note.to_owned());
    }
    if switch.format.json {
        let answer = json!({ "job": switch.job, "paused": job.paused });
        return Ok(print::json(&answer, out)?);
    }
    let state = if job.paused { "paused" } else { "active" };
    Ok(writeln!(out, "{} is {state}.", switch.job)?)
}

pub async fn list(scheduler: &Scheduler, json: bool, out: &mut Report) -> Result {
    let jobs = scheduler.jobs(Query::all()).await?;
    if json {
        return Ok(print::json(&jobs, out)?);
    }
    let headings = ["JOB", "STATE", "NEXT RUN", "LAST RUN", "RESULT", "SCHEDULE"];
    let rows = Vec::from_iter(jobs.iter().map(|job| row(job, out)));
    Ok(print::table(headings, rows, out)?)
}

fn row(job: &JobInfo, report: &Report) -> [String; 6] {
    let state = match job {
        JobInfo { running: 1.., .. } => "running",
        JobInfo { paused: true, .. } => "paused",
        JobInfo { orphaned: true, .. } => "no daemon",
        JobInfo { waiting: 1.., .. } => "waiting",
        _ => "idle",
    };
    let result = match job.recent.first() {
        Some(Outcome::Failed(_)) => "failed".to_owned(),
        Some(outcome) => outcome.to_string(),
        None => "-".to_owned(),
    };
    let schedule = match (&job.next_trigger, job.triggers) {
        (None, _) => "on request".to_owned(),
        (Some(next), ..=1) => next.schedule.clone(),
        (Some(next), all) => format!("{}, and {} more", next.schedule, all - 1),
    };
    [
        job.key.to_string(),
        state.to_owned(),
        report.time(job.next_run()),
        report.time(job.last_run),
        result,
        schedule,
    ]
}
