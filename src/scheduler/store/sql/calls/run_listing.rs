//! Snapshots of runs.

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::job_listing;
use super::run_waits::Waits;
use crate::scheduler::model::{
    ATTEMPTS_KEPT, Input, JobInfo, Progress, Result, RunId, RunInfo, ValueKey,
};
use crate::scheduler::rules::limits::explain_wait;
use crate::scheduler::store::backend::Detail;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::codec::decode_outcome;
use crate::scheduler::store::sql::tables::dependency::Judgement;
use crate::scheduler::store::sql::tables::finished::{self, FinishedRow, FinishedRun};
use crate::scheduler::store::sql::tables::history::decode_attempt;
use crate::scheduler::store::sql::tables::job::{self, Jobs};
use crate::scheduler::store::sql::tables::run::RunRow;
use crate::scheduler::store::sql::tables::value;

/// `due_at`, `ended_at`, `outcome`, `data`, the node's name, `done` and `total`.
type ListingColumns = (
    Option<Timestamp>,
    Option<Timestamp>,
    Option<String>,
    Option<String>,
    Option<String>,
    Option<u64>,
    Option<u64>,
);

/// A run, and its data unless that is in `hostling_data`.
type Listed = (RunInfo, Option<String>);

pub(crate) async fn describe(
    shared: &SharedStore,
    ids: &[RunId],
    detail: Detail,
) -> Result<Vec<RunInfo>> {
    let numbers = || ids.iter().map(|id| id.number() as i64);
    let mut tx = shared.pool.report().await?;
    let select = sql(format!(
        "SELECT {}, due_at, ended_at, outcome, data,
            (SELECT name FROM hostling_node WHERE id = node_id), nullif(done, -1), nullif(total, -1)
        FROM hostling_run WHERE id IN $1",
        RunRow::COLUMNS
    ));
    let find_finished = finished::find(&tx, numbers());
    let finished = tx.queue(find_finished).await?;
    let rows: Vec<(RunRow, ListingColumns)> = tx.all(select.list(numbers())).await?;
    let wanted = HashSet::from_iter(ids);
    let finished = finished
        .rows::<FinishedRow>()?
        .into_iter()
        .flat_map(|row| row.0);
    let finished = Vec::from_iter(finished.filter(|it| wanted.contains(&it.run.id)));
    let owners = rows
        .iter()
        .map(|(row, _)| row.job)
        .chain(finished.iter().map(|it| it.job));
    let mut jobs = job::load(&mut *tx, Vec::from_iter(owners)).await?;

    let mut runs = Vec::from_iter(
        finished
            .into_iter()
            .filter_map(|it| list_finished(it, &jobs)),
    );
    if !rows.is_empty() {
        let owners = Vec::from_iter(rows.iter().filter_map(|(row, _)| jobs.remove(&row.job)));
        let jobs = job_listing::summaries(shared, &mut tx, &owners).await?;
        let waits = Waits::find(&mut tx, rows.iter().map(|(row, _)| row).collect()).await?;
        runs.extend(list_rows(shared, rows, &jobs, &waits));
    }
    let mut runs = add_details(tx, runs, detail).await?;
    Ok(numbers().filter_map(|id| runs.remove(&id)).collect())
}

fn list_finished(finished: FinishedRun, jobs: &Jobs) -> Option<Listed> {
    let (job, run) = (&jobs.get(&finished.job)?.key, &finished.run);
    let info = RunInfo {
        attempts: Vec::from_iter(finished.last_attempt.map(|it| it.record(job, run))),
        outcome: Some(finished.outcome),
        ended_at: Some(finished.ended_at),
        ..RunInfo::of(job, run)
    };
    Some((info, finished.data))
}

fn list_rows(
    shared: &SharedStore,
    rows: Vec<(RunRow, ListingColumns)>,
    jobs: &HashMap<i64, JobInfo>,
    waits: &Waits,
) -> Vec<Listed> {
    let starts = shared.claimed.starts();
    let list = |(mut row, (due_at, ended_at, outcome, data, node, done, total)): (
        RunRow,
        ListingColumns,
    )| {
        let job = jobs.get(&row.job)?;
        row.run.state = starts.state(&row);
        let (run, started_at) = (&row.run, starts.of(&row));
        let stored = done
            .zip(total)
            .map(|(done, total)| Progress { done, total });
        let mut info = RunInfo {
            due_at,
            started_at,
            node: node.filter(|_| started_at.is_some() && row.node() != shared.lease.node()),
            progress: starts.progress(&row).or(stored),
            outcome: (run.state.is_finished()).then(|| decode_outcome(outcome.as_deref())),
            ended_at,
            ..RunInfo::of(&job.key, run)
        };
        waits.list_dependencies(&mut info);
        explain_wait(&mut info, run, job, waits.partition(&row));
        Some((info, data))
    };
    rows.into_iter().filter_map(list).collect()
}

/// Adds the runs' values, attempts and large data from other tables, and ends the transaction.
async fn add_details(
    mut tx: Tx,
    runs: Vec<Listed>,
    detail: Detail,
) -> Result<HashMap<i64, RunInfo>> {
    let mut runs = HashMap::from_iter(runs.into_iter().map(|it| (it.0.id.number() as i64, it)));
    let ids = |is_wanted: bool| Vec::from_iter(runs.keys().copied().filter(|_| is_wanted));
    let attempts = sql(
        "SELECT run_id, record, output FROM hostling_attempt WHERE run_id IN $1
        ORDER BY number DESC",
    );
    let large = sql("SELECT run_id, data FROM hostling_data WHERE run_id IN $1");
    let values = tx
        .queue(value::list(ids(detail != Detail::Summary)))
        .await?;
    let attempts = tx.queue(attempts.list(ids(detail == Detail::Full))).await?;
    let large = tx.queue(large.list(ids(detail == Detail::Full))).await?;
    tx.commit().await?;

    for (run, value_key, json) in values.rows::<(i64, ValueKey, String)>()? {
        runs.entry(run)
            .and_modify(|(info, _)| info.add_value(&value_key, &json));
    }
    for (run, attempt) in attempts.rows()? {
        runs.entry(run).and_modify(|(info, _)| {
            let earlier = decode_attempt(&info.job, &attempt);
            info.attempts
                .extend(earlier.filter(|_| info.attempts.len() < ATTEMPTS_KEPT));
        });
    }
    for (run, text) in large.rows()? {
        runs.entry(run).and_modify(|(_, data)| *data = Some(text));
    }
    let complete = |(id, (mut info, data)): (i64, Listed)| {
        info.attempts.reverse();
        // A run whose data cannot be read fails, and its error says why.
        let data = data.filter(|_| detail == Detail::Full);
        info.add_input(Input::decode(data.as_deref()).unwrap_or_default());
        (id, info)
    };
    Ok(runs.into_iter().map(complete).collect())
}

/// The runs whose results `run` receives. The list is complete once `run` has begun.
pub(crate) async fn earlier_runs(shared: &SharedStore, run: RunId) -> Result<Vec<RunId>> {
    let select = sql(format!(
        "SELECT earlier FROM hostling_dependency WHERE state = {} AND later = $1 AND gives_result = 1
        ORDER BY earlier",
        Judgement::Met
    ));
    let found = shared.pool.read(select.bind(run.number())).await?;
    Ok(found.into_iter().map(RunId::stored).collect())
}
