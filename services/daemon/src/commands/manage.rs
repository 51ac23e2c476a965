//! `hostling list`, `history`, `trigger`, `pause`, `resume` and `remove`.

use std::cmp::Reverse;
use std::io::{self, Write};

use anyhow::{anyhow, ensure};
use hostling::Result;
use hostling::config::Config;
use hostling::scheduler::{
    JobData, JobInfo, Outcome, Query, RunRecord, RunRequest, Scheduler, SchedulerError, Store,
};
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

use super::print;
use crate::cli::{Manage, Switch};

const IN_USE: &str =
    "is still in use; take it out of each daemon's configuration, and reload them first";

pub fn database(config: &Config) -> Result<Store> {
    // Only `[store]` is read, so that a mistake elsewhere does not keep anyone from pausing a job.
    let store = Store::from_config(config)?;
    if !store.is_durable() {
        let problem = "this command works through a database, and a memory store is out of its \
                       reach; set `url = \"sqlite:hostling.db\"` under [store]";
        return Err(config.error("store", problem).into());
    }
    Ok(store)
}

pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

pub fn manage(command: Manage, config: &Config, out: &mut impl Write) -> Result {
    let store = database(config)?;
    let result = runtime()?.block_on(async {
        let scheduler = Scheduler::client(store.must_exist())?;
        execute(command, &scheduler, out).await
    });
    result.map_err(|error| match error.downcast_ref() {
        Some(SchedulerError::UnknownJob(_)) => {
            anyhow!("{error} in the store; `hostling list` shows those that are")
        }
        _ => error,
    })
}

async fn execute(command: Manage, scheduler: &Scheduler, out: &mut impl Write) -> Result {
    match command {
        Manage::List(format) => list(scheduler, format.json, out).await,
        Manage::History {
            job,
            count,
            output,
            format,
        } => {
            let runs = recent_runs(scheduler, job, count).await?;
            match format.json {
                true => Ok(print::json(&runs, out)?),
                false => print_history(&runs, output, out),
            }
        }
        Manage::Trigger {
            job,
            data,
            wait,
            format,
        } => {
            trigger(
                scheduler,
                job,
                data.unwrap_or_default(),
                wait,
                format.json,
                out,
            )
            .await
        }
        Manage::Pause(switch) => {
            scheduler.pause(&switch.job).await?;
            report_switch(scheduler, switch, out).await
        }
        Manage::Resume(switch) => {
            scheduler.resume(&switch.job).await?;
            report_switch(scheduler, switch, out).await
        }
        Manage::Remove { job, trigger } => {
            match trigger {
                Some(trigger) => remove_trigger(scheduler, &job, &trigger).await?,
                None => remove_job(scheduler, &job).await?,
            }
            Ok(writeln!(out, "Removed.")?)
        }
    }
}

async fn find(scheduler: &Scheduler, job: &str) -> Result<JobInfo> {
    let found = scheduler.job(job).await?;
    Ok(found.ok_or_else(|| SchedulerError::UnknownJob(job.into()))?)
}

async fn trigger(
    scheduler: &Scheduler,
    job: String,
    data: JobData,
    wait: bool,
    json: bool,
    out: &mut impl Write,
) -> Result {
    let found = find(scheduler, &job).await?;
    let run = scheduler.enqueue(RunRequest::new(&job).data(data)).await?;
    if found.paused {
        let note = "the job is paused, so the run waits until it is resumed";
        let _ = writeln!(io::stderr(), "note: {note}");
    }
    if found.orphaned {
        let note = "no daemon has this job now, so the run waits for one that does";
        let _ = writeln!(io::stderr(), "note: {note}");
    }
    let outcome = match wait {
        true => Some(run.outcome().await?),
        false => None,
    };
    if json {
        let answer = json!({ "job": job, "run": run.id(), "outcome": outcome });
        print::json(&answer, out)?;
    } else {
        let state = outcome.as_ref().map_or("queued".into(), Outcome::to_string);
        writeln!(out, "Run {} of {job}: {}", run.id(), print::inert(&state))?;
    }
    out.flush()?;
    let has_failed = outcome.is_some_and(|outcome| !outcome.is_success());
    ensure!(!has_failed, "the run did not succeed");
    Ok(())
}

async fn remove_job(scheduler: &Scheduler, job: &str) -> Result {
    let is_orphaned = find(scheduler, job).await?.orphaned;
    ensure!(is_orphaned, "the job {job:?} {IN_USE}");
    Ok(scheduler.remove_job(job).await?)
}

async fn remove_trigger(scheduler: &Scheduler, job: &str, name: &str) -> Result {
    let trigger = scheduler.trigger(job, name).await?;
    let is_in_use = trigger.is_some_and(|trigger| !trigger.orphaned);
    ensure!(!is_in_use, "the trigger {name:?} {IN_USE}");
    Ok(scheduler.remove_trigger(job, name).await?)
}

/// Reads the state back, since a resumed job stays paused while its group is.
async fn report_switch(scheduler: &Scheduler, switch: Switch, out: &mut impl Write) -> Result {
    let JobInfo {
        paused, orphaned, ..
    } = find(scheduler, &switch.job).await?;
    if orphaned {
        let note = "no daemon has this job now; if one is running, it uses another store";
        let _ = writeln!(io::stderr(), "note: {note}");
    }
    if switch.format.json {
        return Ok(print::json(
            &json!({ "job": switch.job, "paused": paused }),
            out,
        )?);
    }
    let state = if paused { "paused" } else { "active" };
    Ok(writeln!(out, "{} is {state}.", switch.job)?)
}

async fn list(scheduler: &Scheduler, json: bool, out: &mut impl Write) -> Result {
    let jobs = scheduler.jobs(Query::all()).await?;
    if json {
        return Ok(print::json(&jobs, out)?);
    }
    let headings = ["JOB", "STATE", "NEXT RUN", "LAST RUN", "RESULT", "SCHEDULE"];
    Ok(print::table(headings, jobs.iter().map(job_row), out)?)
}

fn job_row(job: &JobInfo) -> [String; 6] {
    let state = match job {
        JobInfo { running: 1.., .. } => "running",
        JobInfo { paused: true, .. } => "paused",
        JobInfo { orphaned: true, .. } => "no daemon",
        JobInfo { waiting: 1.., .. } => "waiting",
        _ => "idle",
    };
    let time = |time: Option<_>| time.map_or("-".to_owned(), |time| print::time(time, None));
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
    let (next, last) = (time(job.next_run()), time(job.last_run));
    [
        job.key.to_string(),
        state.to_owned(),
        next,
        last,
        result,
        schedule,
    ]
}

async fn recent_runs(
    scheduler: &Scheduler,
    job: Option<String>,
    count: usize,
) -> Result<Vec<RunRecord>> {
    let jobs = match job {
        Some(job) => vec![job.into()],
        None => {
            // The newest runs of all can only belong to as many of the jobs that ran last.
            let mut jobs = scheduler.jobs(Query::all()).await?;
            jobs.sort_by_key(|job| Reverse(job.last_run));
            jobs.into_iter().take(count).map(|job| job.key).collect()
        }
    };
    let mut runs = Vec::new();
    for job in jobs {
        runs.extend(scheduler.history(job).await?);
    }
    runs.sort_by_key(|run| Reverse(run.started_at));
    runs.truncate(count);
    Ok(runs)
}

fn print_history(runs: &[RunRecord], with_output: bool, out: &mut impl Write) -> Result {
    let row = |run: &RunRecord| {
        [
            run.id.to_string(),
            run.job.to_string(),
            run.trigger.as_deref().unwrap_or("(requested)").to_owned(),
            print::time(run.started_at, None),
            format!("{:.0?}", run.duration),
            run.attempt.to_string(),
            run.outcome.to_string(),
        ]
    };
    let headings = [
        "RUN", "JOB", "TRIGGER", "STARTED", "TOOK", "ATTEMPT", "RESULT",
    ];
    print::table(headings, runs.iter().map(row), out)?;
    for run in runs
        .iter()
        .filter(|run| with_output && !run.output.is_empty())
    {
        writeln!(
            out,
            "\nRun {} of {}, attempt {}:",
            run.id, run.job, run.attempt
        )?;
        for line in run.output.lines() {
            writeln!(out, "  {}", print::inert(line))?;
        }
    }
    Ok(())
}
