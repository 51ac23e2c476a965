//! Cancelling, moving, retrying and discarding runs.

use std::time::Duration;

use foldhash::HashMap;

use crate::clock::wall::later;
use crate::scheduler::model::{Cancellation, Result, RunId, RunState};
use crate::scheduler::rules::command::{self, Command};
use crate::scheduler::store::backend::{Receipt, Verdict};
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::changes::Changes;
use crate::scheduler::store::sql::tables::job::{self, Jobs};
use crate::scheduler::store::sql::tables::run::{self, CLAIMED, RunRow, Status};

pub(crate) async fn command(
    shared: &Shared,
    runs: &[RunId],
    command: Command,
    only: Option<RunState>,
) -> Result<Vec<Verdict>> {
    let ids = || runs.iter().map(|run| run.number() as i64);
    let mut tx = shared.pool.work().await?;
    let owners = sql("SELECT job_id FROM hostling_run WHERE id IN $1").list(ids());
    let owners: Vec<i64> = tx.all(owners).await?;
    let jobs = job::lock(&mut tx, owners).await?;
    let lock = run::select(&format!("id IN $1 {}", tx.dialect().for_update));
    let rows: Vec<RunRow> = tx.all(lock.list(ids())).await?;

    let starts = shared.claimed.starts();
    let (mut changes, mut verdicts, mut retried) = (Changes::default(), HashMap::default(), vec![]);
    // A run outlives its job only while a node has it.
    for mut row in rows
        .into_iter()
        .filter(|row| row.claim.is_some() || jobs.contains_key(&row.job))
    {
        let (id, state) = (row.run.id, row.run.state);
        let is_wanted = only.is_none_or(|only| only == starts.state(&row));
        let effect = is_wanted.then(|| command::apply(&mut row.run, command, tx.now));
        let Some(effect) = effect.flatten() else {
            verdicts.insert(id, Verdict::Refused(state));
            continue;
        };
        verdicts.insert(id, Verdict::Done(Receipt::of(id)));
        if command == Command::Retry {
            tx.news.count_unfinished(row.job, 1);
            retried.push((row.job, row.run.clone()));
        }
        changes.apply(row, effect, true);
    }
    let now = tx.now;
    shared.commit(tx, changes).await?;
    for (job, run) in retried {
        (shared.executor.reporter).scheduled(&jobs[&job].key, run.trigger(), now);
    }
    let verdict = |run| verdicts.remove(run).unwrap_or(Verdict::Unknown);
    Ok(runs.iter().map(verdict).collect())
}

/// Notes that `waiter` awaits `awaited`, and counts the runs of its job that await a waiting run of
/// that job, on all nodes. A note counts for `fresh`, since a wait may be dropped.
pub(crate) async fn count_self_blocked(
    shared: &Shared,
    waiter: RunId,
    awaited: RunId,
    fresh: Duration,
) -> Result<usize> {
    let mut tx = shared.pool.write().await?;
    let (waiter, now) = (waiter.number() as i64, tx.now);
    let note = sql("UPDATE hostling_run SET awaits = $2, awaits_until = $3 WHERE id = $1");
    let note = note.bind(waiter).bind(awaited.number() as i64);
    tx.queue(note.bind(later(now, fresh))).await?;
    let count = sql(format!(
        "SELECT count(*) FROM hostling_run AS waiter
        WHERE {CLAIMED} AND job_id = (SELECT job_id FROM hostling_run WHERE id = $1)
            AND awaits_until > $2 AND (SELECT state FROM hostling_run WHERE id = waiter.awaits) = $3"
    ));
    let count = tx
        .queue(count.bind(waiter).bind(now).bind(Status::Ready as i64))
        .await?;
    tx.commit().await?;
    count.row()
}

/// Adds the cancellation of the runs to `changes`.
pub(crate) fn cancel(changes: &mut Changes, rows: Vec<RunRow>, by: Cancellation, jobs: &Jobs) {
    for mut row in rows {
        if let Some(effect) = command::cancel(&mut row.run, by) {
            let has_job = jobs.contains_key(&row.job);
            changes.apply(row, effect, has_job);
        }
    }
}
