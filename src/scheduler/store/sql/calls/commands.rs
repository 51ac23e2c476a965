//! Cancelling, moving, retrying and discarding runs.

use foldhash::HashMap;

use super::retried_keys::RetriedKeys;
use super::{dependents, enqueue};
use crate::scheduler::model::{Result, RunId, RunState};
use crate::scheduler::rules::command::{self, Command};
use crate::scheduler::store::backend::{CommandResult, Receipt};
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::changes::Changes;
use crate::scheduler::store::sql::tables::finished::FinishedRow;
use crate::scheduler::store::sql::tables::run::{self, RunRow};
use crate::scheduler::store::sql::tables::unique::{self, UniqueKey};
use crate::scheduler::store::sql::tables::{finished, job};

pub(crate) async fn command(
    shared: &SharedStore,
    runs: &[RunId],
    command: Command,
    only: Option<RunState>,
) -> Result<Vec<CommandResult>> {
    let ids = || runs.iter().map(|run| run.number() as i64);
    let mut tx = shared.pool.work().await?;
    let owners = sql("SELECT job_id FROM hostling_run WHERE id IN $1").list(ids());
    let owners = tx.queue(owners).await?;
    // Apply deferred requests first, or one committed before this call could undo the command afterwards.
    let keys: Vec<UniqueKey> = tx.all(unique::deferred_of(ids())).await?;
    if !keys.is_empty() {
        enqueue::apply(shared, tx, keys).await?;
        tx = shared.pool.work().await?;
    }
    let owners: Vec<i64> = owners.rows()?;
    let mut keys = match command {
        Command::Retry => RetriedKeys::lock(&mut tx, ids().collect()).await?,
        _ => RetriedKeys::default(),
    };
    let jobs = job::lock(&mut tx, owners).await?;
    keys.read_runs(&mut tx).await?;
    let lock = run::select(&format!("id IN $1 ORDER BY id {}", tx.dialect().for_update));
    let rows: Vec<RunRow> = tx.all(lock.list(ids())).await?;

    let starts = shared.claimed.starts();
    let (mut changes, mut results, mut retried) = (Changes::default(), HashMap::default(), vec![]);
    // A run outlives its job only while a node has claimed it.
    for mut row in rows
        .into_iter()
        .filter(|row| row.claim.is_some() || jobs.contains_key(&row.job))
    {
        let (id, state) = (row.run.id, row.run.state);
        let is_wanted = only.is_none_or(|only| only == starts.state(&row));
        let effect = is_wanted.then(|| command::apply(&mut row.run, command, tx.now));
        let Some(effect) = effect.flatten() else {
            results.insert(id, CommandResult::Refused(state));
            continue;
        };
        if let Some(other) = (jobs.get(&row.job)).and_then(|job| keys.take_for(&row.run, job)) {
            results.insert(id, CommandResult::KeyInUse(other));
            continue;
        }
        results.insert(id, CommandResult::Done(Receipt::of(id)));
        if command == Command::Retry {
            changes.note_retry(&row);
            retried.push((row.job, row.run.clone()));
        }
        changes.apply(row, effect, true);
    }
    keys.write(&mut tx).await?;
    let missing =
        Vec::from_iter(ids().filter(|&id| !results.contains_key(&RunId::stored(id as u64))));
    if !missing.is_empty() {
        let find = finished::find(&tx, missing);
        let runs = tx
            .all::<FinishedRow>(find)
            .await?
            .into_iter()
            .flat_map(|row| row.0);
        results.extend(runs.map(|it| (it.run.id, CommandResult::Refused(it.run.state))));
    }
    let now = tx.now;
    if let Some(marked_at) = shared.commit(tx, changes).await? {
        dependents::judge_for_a_while(shared, marked_at).await;
    }
    for (job, run) in retried {
        (shared.executor.reporter).scheduled(&jobs[&job].key, run.trigger(), now);
    }
    let result_of = |run| results.remove(run).unwrap_or(CommandResult::Unknown);
    Ok(runs.iter().map(result_of).collect())
}
