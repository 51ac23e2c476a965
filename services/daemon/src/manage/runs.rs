//! `hostling runs`, `cancel` and `retry`.

use std::io::Write;

use anyhow::{bail, ensure};
use hostling::Result;
use hostling::scheduler::{Outcome, Query, RunInfo, RunState, Scheduler, SchedulerError};
use serde_json::json;

use super::jobs::find;
use super::task::{Change, Counted, Report, Task};
use crate::cli::{Filter, Runs, Selection};
use crate::print;

const UNFINISHED: [RunState; 4] = [
    RunState::Scheduled,
    RunState::Blocked,
    RunState::Ready,
    RunState::Running,
];
const DATA_WIDTH: usize = 40;
const DETAIL_WIDTH: usize = 120;

pub async fn list(scheduler: &Scheduler, arguments: Runs, out: &mut Report) -> Result {
    let query = query(scheduler, arguments.job.as_deref(), &arguments.filter).await?;
    let runs = (scheduler.runs(query.clone().limit(arguments.count as usize))).await?;
    if arguments.format.json {
        return Ok(print::json(&runs, out)?);
    }
    let rows = Vec::from_iter(runs.iter().map(|run| {
        let data = match run.data.is_empty() {
            true => "-".to_owned(),
            false => json!(run.data).to_string(),
        };
        [
            run.id.to_string(),
            run.job.to_string(),
            run.state.to_string(),
            out.time(run.due_at.unwrap_or(run.scheduled_at)),
            run.attempt.to_string(),
            shortened(data, DATA_WIDTH),
            shortened(detail(run), DETAIL_WIDTH),
        ]
    }));
    let headings = ["RUN", "JOB", "STATE", "DUE", "ATTEMPT", "DATA", "DETAIL"];
    print::table(headings, rows, out)?;
    if runs.len() == arguments.count as usize {
        let (shown, total) = (runs.len(), scheduler.count_runs(query).await?);
        let note = format!("these are the newest {shown} of {total}; -n shows more");
        out.notes.extend((total > shown as u64).then_some(note));
    }
    Ok(())
}

fn detail(run: &RunInfo) -> String {
    let output = run.attempts.last().map_or("", |attempt| &attempt.output);
    let last_line = output.lines().rfind(|line| !line.trim().is_empty());
    match (&run.waiting_for, &run.outcome, last_line) {
        (Some(reason), ..) => format!("waits for {reason}"),
        _ if run.stopping => "stopping".to_owned(),
        (_, Some(Outcome::Failed(error)), Some(line)) => format!("{error}: {line}"),
        (_, Some(Outcome::Failed(error)), None) => error.clone(),
        (_, Some(outcome @ (Outcome::TimedOut | Outcome::Interrupted)), _) => outcome.to_string(),
        _ => (run.node.as_ref()).map_or(String::new(), |node| format!("on {node}")),
    }
}

fn shortened(text: String, width: usize) -> String {
    match text.char_indices().nth(width) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

async fn query(scheduler: &Scheduler, job: Option<&str>, filter: &Filter) -> Result<Query> {
    let mut query = Query::all();
    if let Some(job) = job {
        // Or a mistyped name would look like a job with no runs.
        query = query.job(find(scheduler, job).await?.key);
    }
    if let Some(state) = filter.state {
        query = query.state(state);
    }
    if let Some(partition) = &filter.partition {
        query = query.partition(partition);
    }
    Ok(query)
}

/// Changes the runs that are named, or counts those that the filter finds.
pub async fn change(
    scheduler: &Scheduler,
    change: Change,
    selection: Selection,
    out: &mut Report,
) -> Result {
    if !selection.runs.is_empty() {
        return change_named(scheduler, change, &selection, out).await;
    }
    let query = query(scheduler, selection.job.as_deref(), &selection.filter).await?;
    let (mut count, mut newest) = (0, None);
    for state in states(change, &selection)? {
        let query = query.clone().state(state);
        count += scheduler.count_runs(query.clone()).await?;
        let found = scheduler.runs(query.limit(1)).await?;
        newest = newest.max(found.first().map(|run| run.id));
    }
    let Some(newest) = newest else {
        return report_count(change, 0, &selection, out);
    };
    let counted = Counted {
        change,
        selection,
        count,
        newest,
    };
    ask_to_apply(counted, out);
    Ok(())
}

pub async fn apply(scheduler: &Scheduler, counted: Counted, out: &mut Report) -> Result {
    let (change, selection) = (counted.change, &counted.selection);
    let query = query(scheduler, selection.job.as_deref(), &selection.filter).await?;
    let query = query.up_to(counted.newest);
    if !selection.yes {
        let mut count = 0;
        for state in states(change, selection)? {
            count += scheduler.count_runs(query.clone().state(state)).await?;
        }
        // Older runs have come to match while the question was open.
        if count > counted.count {
            ask_to_apply(Counted { count, ..counted }, out);
            return Ok(());
        }
    }
    let count = match change {
        Change::Cancel => scheduler.cancel_all(query).await?,
        Change::Retry => scheduler.retry_all(query).await?,
    };
    report_count(change, count, selection, out)
}

/// The states of the runs that the change would reach.
fn states(change: Change, selection: &Selection) -> Result<Vec<RunState>> {
    let possible: &[_] = match change {
        Change::Cancel => &UNFINISHED,
        Change::Retry => &[RunState::Failed],
    };
    match selection.filter.state {
        None => Ok(possible.to_vec()),
        Some(state) if possible.contains(&state) => Ok(vec![state]),
        Some(state) => bail!("a run that is {state} cannot be {}", past_tense(change)),
    }
}

fn ask_to_apply(counted: Counted, out: &mut Report) {
    let verb = match counted.change {
        Change::Cancel => "Cancel",
        Change::Retry => "Retry",
    };
    let runs = print::counted(counted.count as usize, "run");
    out.question = (!counted.selection.yes).then(|| format!("{verb} {runs}?"));
    out.next = Some(Task::Apply(counted));
}

async fn change_named(
    scheduler: &Scheduler,
    change: Change,
    selection: &Selection,
    out: &mut Report,
) -> Result {
    let mut refusals = Vec::new();
    for &run in &selection.runs {
        let changed = match change {
            Change::Cancel => scheduler.cancel(run).await,
            Change::Retry => scheduler.retry_failed(run).await.map(|_| true),
        };
        if let Err(error @ SchedulerError::KeyInUse(..)) = &changed {
            refusals.push(error.to_string());
        } else if matches!(changed, Err(SchedulerError::UnknownRun(_))) || !changed? {
            refusals.push(match scheduler.run(run).await? {
                Some(info) => format!(
                    "run {run} cannot be {}: its state is {}",
                    past_tense(change),
                    info.state
                ),
                None => SchedulerError::UnknownRun(run).to_string(),
            });
        }
    }
    report_count(
        change,
        selection.runs.len() - refusals.len(),
        selection,
        out,
    )?;
    ensure!(refusals.is_empty(), "{}", refusals.join("; "));
    Ok(())
}

fn report_count(change: Change, count: usize, selection: &Selection, out: &mut Report) -> Result {
    let done = past_tense(change);
    Ok(match selection.format.json {
        true => print::json(&json!({ done: count }), out),
        false => writeln!(out, "{} {done}.", print::counted(count, "run")),
    }?)
}

fn past_tense(change: Change) -> &'static str {
    match change {
        Change::Cancel => "cancelled",
        Change::Retry => "retried",
    }
}
