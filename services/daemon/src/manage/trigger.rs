//! `hostling trigger`.

use std::io::Write;

use anyhow::ensure;
use hostling::Result;
use hostling::scheduler::{RunId, RunRequest, Scheduler, SchedulerError};
use serde_json::json;

use super::history::print_output;
use super::jobs::find;
use super::task::{Report, Task};
use crate::cli::Trigger;
use crate::print;

pub async fn trigger(scheduler: &Scheduler, arguments: Trigger, out: &mut Report) -> Result {
    let (job, json) = (arguments.job, arguments.format.json);
    let found = find(scheduler, &job).await?;
    let request = RunRequest::new(&job).data(arguments.data.unwrap_or_default());
    let run = scheduler.enqueue(request).await?.id();
    if found.paused {
        let note = "the job is paused, so the run waits until it is resumed";
        out.notes.push(note.to_owned());
    }
    if found.orphaned {
        let note = "no daemon has this job now, so the run waits for one that does";
        out.notes.push(note.to_owned());
    }
    match (arguments.wait, json) {
        (true, _) => out.next = Some(Task::Await { job, run, json }),
        (false, true) => print::json(&json!({ "job": job, "run": run, "outcome": null }), out)?,
        (false, false) => writeln!(out, "Run {run} of {job}: queued")?,
    }
    Ok(())
}

pub async fn wait(
    scheduler: &Scheduler,
    job: String,
    run: RunId,
    json: bool,
    out: &mut Report,
) -> Result {
    let ending = async { Ok((scheduler.outcome(run).await?, scheduler.run(run).await?)) };
    let (outcome, info) = match ending.await {
        // The run stays in the database.
        Err(SchedulerError::ShutDown) => {
            out.next = Some(Task::Await { job, run, json });
            return Ok(());
        }
        ending => ending?,
    };
    let last_attempt = info.and_then(|mut info| info.attempts.pop());
    if json {
        let answer = json!({
            "job": job,
            "run": run,
            "outcome": outcome,
            "output": last_attempt.as_ref().map_or("", |it| &it.output),
            "output_cut": last_attempt.as_ref().is_some_and(|it| it.is_output_cut()),
        });
        print::json(&answer, out)?;
    } else {
        (last_attempt.iter()).try_for_each(|it| print_output(it, "", out))?;
        let outcome = print::escape_controls(&outcome.to_string());
        writeln!(out, "Run {run} of {job}: {outcome}")?;
    }
    ensure!(outcome.is_success(), "the run did not succeed");
    Ok(())
}
