//! `hostling history`.

use std::cmp::Reverse;
use std::io::{self, Write};

use hostling::Result;
use hostling::scheduler::{Query, RunRecord, Scheduler};
use serde_json::json;

use super::task::Report;
use crate::cli::History;
use crate::print;

pub async fn history(scheduler: &Scheduler, arguments: History, out: &mut Report) -> Result {
    let runs = find(scheduler, &arguments).await?;
    if arguments.format.json {
        let marked = runs.iter().map(|run| {
            let mut record = json!(run);
            record["output_cut"] = json!(run.is_output_cut());
            record
        });
        return Ok(print::json(&Vec::from_iter(marked), out)?);
    }
    let rows = Vec::from_iter(runs.iter().map(|run| {
        [
            run.id.to_string(),
            run.job.to_string(),
            run.trigger.as_deref().unwrap_or("(requested)").to_owned(),
            out.time(run.started_at),
            format!("{:.0?}", run.duration),
            run.attempt.to_string(),
            run.outcome.to_string(),
        ]
    }));
    let headings = [
        "RUN", "JOB", "TRIGGER", "STARTED", "TOOK", "ATTEMPT", "RESULT",
    ];
    print::table(headings, rows, out)?;
    for run in (runs.iter()).filter(|run| arguments.output && !run.output.is_empty()) {
        let RunRecord {
            id, job, attempt, ..
        } = run;
        writeln!(out, "\nRun {id} of {job}, attempt {attempt}:")?;
        print_output(run, "  ", out)?;
    }
    Ok(())
}

async fn find(scheduler: &Scheduler, arguments: &History) -> Result<Vec<RunRecord>> {
    let jobs = match &arguments.job {
        Some(job) => vec![(job.into(), None)],
        None => {
            let mut jobs = scheduler.jobs(Query::all()).await?;
            jobs.retain(|job| {
                job.last_run.is_some() && (!arguments.failed || job.counts.failed > 0)
            });
            jobs.sort_by_key(|job| Reverse(job.last_run));
            Vec::from_iter(jobs.into_iter().map(|job| (job.key, job.last_run)))
        }
    };
    let is_wanted = |run: &RunRecord| {
        (!arguments.failed || run.outcome.is_failure()) && Some(run.started_at) >= arguments.since
    };
    let mut runs = Vec::<RunRecord>::new();
    for (job, last_run) in jobs {
        // This job and the rest last ran before anything that could still be shown.
        let oldest_shown = runs.last().filter(|_| runs.len() == arguments.count);
        let cutoff = oldest_shown.map(|run| run.started_at).max(arguments.since);
        if last_run.is_some() && last_run < cutoff {
            break;
        }
        runs.extend(scheduler.history(job).await?.into_iter().filter(is_wanted));
        runs.sort_by_key(|run| Reverse(run.started_at));
        runs.truncate(arguments.count);
    }
    Ok(runs)
}

pub fn print_output(run: &RunRecord, indent: &str, out: &mut Report) -> io::Result<()> {
    if run.is_output_cut() {
        writeln!(out, "{indent}[cut: only the last 16 KiB are kept]")?;
    }
    (run.output.lines())
        .try_for_each(|line| writeln!(out, "{indent}{}", print::escape_controls(line)))
}
