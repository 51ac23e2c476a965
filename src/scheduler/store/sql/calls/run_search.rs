//! Finding the runs that a query asks for.

use super::job_listing::job_filter;
use crate::scheduler::model::{Query, Result, RunId, RunState};
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::run::{CLAIMED, RunRow, Status};

pub(crate) async fn find(
    shared: &Shared,
    query: &Query,
    before: Option<RunId>,
) -> Result<Vec<RunId>> {
    // Runs in memory are listed first.
    let before = before.filter(|run| !run.is_in_memory());
    let before = before.map_or(i64::MAX, |run| run.number() as i64);
    let (mut tx, most) = (shared.pool.report().await?, query.max_items());
    let states = match query.state {
        None => vec!["true".into()],
        Some(RunState::Running) => Vec::new(),
        Some(state) => Status::all_of(state).map(|it| it.to_string()).collect(),
    };
    let mut unclaimed = Vec::new();
    for state in states {
        unclaimed.push(
            tx.queue(select_runs(query, "id", &state, before, most))
                .await?,
        );
    }
    let mut claimed = None;
    if let Some(RunState::Ready | RunState::Running) = query.state {
        let select = select_runs(query, RunRow::COLUMNS, CLAIMED, before, usize::MAX);
        claimed = Some(tx.queue(select).await?);
    }
    let mut finished = None;
    if let Some(select) = select_finished(query, before) {
        finished = Some(tx.queue(select).await?);
    }
    tx.commit().await?;

    let (mut ids, starts) = (Vec::<i64>::new(), shared.claimed.starts());
    for found in unclaimed {
        ids.extend(found.rows::<i64>()?);
    }
    for row in claimed.map_or(Ok(Vec::new()), |it| it.rows::<RunRow>())? {
        ids.extend((Some(starts.state(&row)) == query.state).then(|| row.id()));
    }
    for (first, last, partitions) in
        finished.map_or(Ok(Vec::new()), |it| it.rows::<(i64, i64, Option<String>)>())?
    {
        let mut keys = partitions
            .iter()
            .flat_map(|lines| lines.rsplit('\n').skip(1));
        let runs = (first..=last)
            .rev()
            .filter(|_| query.finds_partition(keys.next()));
        ids.extend(runs.filter(|&id| id < before));
    }
    ids.sort_by(|a, b| b.cmp(a));
    ids.truncate(most);
    Ok(ids
        .into_iter()
        .map(|id| RunId::stored(id.unsigned_abs()))
        .collect())
}

fn select_runs(query: &Query, columns: &str, state: &str, before: i64, most: usize) -> Statement {
    let (jobs, bind_jobs) = job_filter(query);
    let partition = query
        .partition
        .as_ref()
        .map_or("$6 IS NULL", |_| "partition_key = $6");
    let select = sql(format!(
        "SELECT {columns} FROM hostling_run WHERE {state} AND id < $4 AND {partition}
            AND job_id IN (SELECT id FROM hostling_job WHERE {jobs}) ORDER BY id DESC LIMIT $5"
    ));
    (bind_jobs(select).bind(before).bind(most)).bind(query.partition.as_deref())
}

/// Rows that have enough of the runs, unless the query is for none that has left `hostling_run`.
fn select_finished(query: &Query, before: i64) -> Option<Statement> {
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
    let most = query.max_items().saturating_add(1);
    let line = query.partition.as_ref().map(|key| format!("\n{key}\n"));
    Some(bind_jobs(select).bind(before).bind(most).bind(line))
}
