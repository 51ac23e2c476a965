//! Cancelling, moving, retrying and discarding runs.

use foldhash::HashMap;

use crate::scheduler::model::{Cancellation, Result, RunId, RunState};
use crate::scheduler::rules::command::{self, Command};
use crate::scheduler::store::backend::{Receipt, Verdict};
use crate::scheduler::store::sql::db::database::Hint;
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::changes::Changes;
use crate::scheduler::store::sql::tables::job::{self, Jobs};
use crate::scheduler::store::sql::tables::run::{self, RunRow};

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
    for mut row in rows.into_iter().filter(|row| jobs.contains_key(&row.job)) {
        let (id, state) = (row.run.id, row.run.state);
        let is_wanted = only.is_none_or(|only| only == starts.state(&row));
        let effect = is_wanted.then(|| command::apply(&mut row.run, command, tx.now));
        let Some(effect) = effect.flatten() else {
            verdicts.insert(id, Verdict::Refused(state));
            continue;
        };
        verdicts.insert(id, Verdict::Done(Receipt::of(id)));
        retried.extend((command == Command::Retry).then(|| (row.job, row.run.clone())));
        changes.apply(row, effect, &jobs);
    }
    let now = tx.now;
    if let Command::Reschedule(time) = command {
        tx.hint(Hint::of_runs(Some(time), now));
    }
    shared.commit(tx, changes).await?;
    for (job, run) in retried {
        (shared.executor.reporter).scheduled(&jobs[&job].key, run.trigger(), now);
    }
    let verdict = |run| verdicts.remove(run).unwrap_or(Verdict::Unknown);
    Ok(runs.iter().map(verdict).collect())
}

/// Adds the cancellation of the runs to `changes`.
pub(crate) fn cancel(changes: &mut Changes, rows: Vec<RunRow>, by: Cancellation, jobs: &Jobs) {
    for mut row in rows {
        if let Some(effect) = command::cancel(&mut row.run, by) {
            changes.apply(row, effect, jobs);
        }
    }
}
