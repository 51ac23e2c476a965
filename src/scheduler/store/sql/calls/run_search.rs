//! Finding the runs that a query asks for.

use super::job_listing::job_filter;
use crate::scheduler::model::{Query, Result, RunId, RunState};
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::finished;
use crate::scheduler::store::sql::tables::run::{CLAIMED, RunRow, Status};

pub(crate) async fn find(
    shared: &Shared,
    query: &Query,
    before: Option<RunId>,
) -> Result<Vec<RunId>> {
    let most = query.max_items();
    let (unclaimed, mut ids) = search(shared, query, before, Ask::Ids(most)).await?;
    ids.extend(unclaimed);
    ids.sort_by(|a, b| b.cmp(a));
    ids.truncate(most);
    Ok(ids
        .into_iter()
        .map(|id| RunId::stored(id.unsigned_abs()))
        .collect())
}

pub(crate) async fn count(shared: &Shared, query: &Query, before: Option<RunId>) -> Result<u64> {
    let (counts, others) = search(shared, query, before, Ask::Count).await?;
    Ok(counts.iter().sum::<i64>().unsigned_abs() + others.len() as u64)
}

#[derive(Clone, Copy)]
enum Ask {
    /// The highest, up to that many.
    Ids(usize),
    Count,
    Rows,
}

/// Gives what is asked of the runs that the database can pick out alone, and the ids of the others.
async fn search(
    shared: &Shared,
    query: &Query,
    before: Option<RunId>,
    ask: Ask,
) -> Result<(Vec<i64>, Vec<i64>)> {
    // Runs in memory are listed first.
    let before = before.filter(|run| !run.is_in_memory());
    let before = before.map_or(i64::MAX, |run| run.number() as i64);
    let states = match query.state {
        None => vec!["true".into()],
        Some(RunState::Running) => Vec::new(),
        Some(state) => Status::all_of(state).map(|it| it.to_string()).collect(),
    };
    let (mut tx, mut unclaimed) = (shared.pool.report().await?, Vec::new());
    for state in states {
        unclaimed.push(tx.queue(select_runs(query, &state, before, ask)).await?);
    }
    let (mut claimed, mut finished) = (Answer::of(Vec::new()), Answer::of(Vec::new()));
    if let Some(RunState::Ready | RunState::Running) = query.state {
        claimed = tx
            .queue(select_runs(query, CLAIMED, before, Ask::Rows))
            .await?;
    }
    if let Some(select) = select_finished(query, before, ask) {
        finished = tx.queue(select).await?;
    }
    tx.commit().await?;

    let (mut asked, mut others, starts) = (Vec::new(), Vec::new(), shared.claimed.starts());
    for found in unclaimed {
        asked.extend(found.rows::<i64>()?);
    }
    for row in claimed.rows::<RunRow>()? {
        others.extend((Some(starts.state(&row)) == query.state).then(|| row.id()));
    }
    for (first, last, partitions) in finished.rows::<(i64, i64, Option<String>)>()? {
        let mut keys = finished::partitions_in(partitions.as_deref());
        let runs = (first..=last)
            .rev()
            .filter(|_| query.finds_partition(keys.next()));
        others.extend(runs.filter(|&id| id < before));
    }
    Ok((asked, others))
}

fn select_runs(query: &Query, state: &str, before: i64, ask: Ask) -> Statement {
    let (columns, order, most) = match ask {
        Ask::Ids(most) => ("id", "ORDER BY id DESC", most),
        Ask::Count => ("count(*)", "", 1),
        Ask::Rows => (RunRow::COLUMNS, "", usize::MAX),
    };
    let (jobs, bind_jobs) = job_filter(query);
    let partition = query
        .partition
        .as_ref()
        .map_or("$6 IS NULL", |_| "partition_key = $6");
    let select = sql(format!(
        "SELECT {columns} FROM hostling_run WHERE {state} AND id < $4 AND {partition}
            AND job_id IN (SELECT id FROM hostling_job WHERE {jobs}) {order} LIMIT $5"
    ));
    (bind_jobs(select).bind(before).bind(most)).bind(query.partition.as_deref())
}

/// Rows that have enough of the runs, unless the query is for none that has left `hostling_run`.
fn select_finished(query: &Query, before: i64, ask: Ask) -> Option<Statement> {
    let outcome = match query.state {
        None => "true",
        Some(RunState::Succeeded) => "outcome IS NULL",
        Some(RunState::Cancelled) => "outcome IS NOT NULL",
        Some(_) => return None,
    };
    let (jobs, bind_jobs) = job_filter(query);
    let select = sql(format!(
        "SELECT first_id, last_id, partitions FROM hostling_finished WHERE {outcome} AND first_id < $4
            AND ($6 IS NULL OR replace(partitions, $6, '') <> partitions)
            AND job_id IN (SELECT id FROM hostling_job WHERE {jobs}) ORDER BY last_id DESC LIMIT $5"
    ));
    // The first row may have the partition only in runs of the page before.
    let most = match ask {
        Ask::Ids(most) => most.saturating_add(1),
        _ => usize::MAX,
    };
    let line = query.partition.as_ref().map(|key| format!("\n{key}\n"));
    Some(bind_jobs(select).bind(before).bind(most).bind(line))
}
