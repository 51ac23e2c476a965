//! Snapshots of runs.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use super::job_listing::{self, job_filter};
use crate::scheduler::model::{
    ATTEMPTS_KEPT, Ending, JobData, Outcome, Query, Result, RunId, RunInfo, RunState,
};
use crate::scheduler::rules::limits::wait_reason;
use crate::scheduler::store::backend::Detail;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::codec::decode_outcome;
use crate::scheduler::store::sql::tables::history::decode_attempt;
use crate::scheduler::store::sql::tables::job;
use crate::scheduler::store::sql::tables::run::{self, CLAIMED, RunRow, Status};

pub(crate) async fn find(
    shared: &Shared,
    query: &Query,
    before: Option<RunId>,
) -> Result<Vec<RunId>> {
    // Runs in memory are listed first.
    let before = before.filter(|run| !run.is_in_memory());
    let before = before.map_or(i64::MAX, |run| run.number() as i64);
    let select = |columns: &str, state: &str, most: usize| {
        let (jobs, bind_jobs) = job_filter(query);
        let select = sql(format!(
            "SELECT {columns} FROM hostling_run WHERE {state} AND id < $4
                AND job_id IN (SELECT id FROM hostling_job WHERE {jobs}) ORDER BY id DESC LIMIT $5"
        ));
        bind_jobs(select).bind(before).bind(most)
    };
    let (mut tx, mut ids) = (shared.pool.report().await?, Vec::new());
    if query.state != Some(RunState::Running) {
        let state = query.state.map(|state| Status::of(state).to_string());
        let state = state.as_deref().unwrap_or("true");
        let found: Vec<u64> = tx.all(select("id", state, query.max_items())).await?;
        ids.extend(found.into_iter().map(RunId::stored));
    }
    if let Some(state @ (RunState::Ready | RunState::Running)) = query.state {
        let claimed: Vec<RunRow> = tx.all(select(RunRow::COLUMNS, CLAIMED, usize::MAX)).await?;
        let starts = shared.claimed.starts();
        let found = claimed.iter().filter(|row| starts.state(row) == state);
        ids.extend(found.map(|row| row.run.id));
    }
    tx.commit().await?;
    ids.sort_by(|a, b| b.cmp(a));
    ids.truncate(query.max_items());
    Ok(ids)
}

/// `due_at`, `ended_at`, `outcome`, `data`, the node's name, and `started_at` and `took`.
type Extras = (
    Option<Timestamp>,
    Option<Timestamp>,
    Option<String>,
    Option<String>,
    Option<String>,
    (Option<Timestamp>, Option<u64>),
);

pub(crate) async fn describe(
    shared: &Shared,
    ids: &[RunId],
    detail: Detail,
) -> Result<Vec<RunInfo>> {
    let numbers = || ids.iter().map(|id| id.number() as i64);
    let mut tx = shared.pool.report().await?;
    let select = sql(format!(
        "SELECT {}, due_at, ended_at, outcome, data,
            (SELECT name FROM hostling_node WHERE id = node_id), started_at, took
        FROM hostling_run WHERE id IN $1",
        RunRow::COLUMNS
    ));
    let rows: Vec<(RunRow, Extras)> = tx.all(select.list(numbers())).await?;
    let jobs = job::load(
        &mut *tx,
        Vec::from_iter(rows.iter().map(|(row, _)| row.job)),
    )
    .await?;
    let jobs = job_listing::summaries(shared, &mut tx, &Vec::from_iter(jobs.into_values())).await?;
    let (mut large, mut attempts) = (HashMap::default(), HashMap::<i64, Vec<_>>::default());
    if detail == Detail::Full {
        large = run::large_data(&mut *tx, rows.iter().map(|(row, _)| row).collect()).await?;
        let select = "SELECT run_id, record, output FROM hostling_attempt WHERE run_id IN $1
            ORDER BY number";
        for (run, attempt) in tx.all(sql(select).list(numbers())).await? {
            attempts.entry(run).or_default().push(attempt);
        }
    }
    tx.commit().await?;

    let (starts, mut runs) = (shared.claimed.starts(), HashMap::default());
    for (mut row, (due_at, ended_at, outcome, data, node, last)) in rows {
        let Some(job) = jobs.get(&row.job) else {
            continue;
        };
        row.run.state = starts.state(&row);
        let (run, started_at) = (&row.run, starts.of(&row));
        let recorded = attempts.remove(&row.id()).unwrap_or_default();
        let recorded = recorded
            .iter()
            .filter_map(|it| decode_attempt(&job.key, it));
        let plain_success = last.0.zip(last.1).map(|(started_at, took)| Ending {
            duration: Duration::from_nanos(took),
            ..Ending::bare(Outcome::Succeeded, started_at)
        });
        let mut attempts = Vec::from_iter(recorded);
        attempts.extend(plain_success.map(|ending| ending.record(&job.key, run)));
        attempts.drain(..attempts.len().saturating_sub(ATTEMPTS_KEPT));
        let data = data.or_else(|| large.remove(&row.id()));
        let info = RunInfo {
            waiting_for: wait_reason(run, job),
            // A run whose data cannot be read fails, and its error says why.
            data: JobData::decode(data.as_deref()).unwrap_or_default(),
            due_at,
            started_at,
            node: node.filter(|_| started_at.is_some() && row.node() != shared.lease.node()),
            attempts,
            outcome: (run.state.is_finished()).then(|| decode_outcome(outcome.as_deref())),
            ended_at,
            ..RunInfo::of(&job.key, run)
        };
        runs.insert(run.id, info);
    }
    Ok(ids.iter().filter_map(|id| runs.remove(id)).collect())
}
