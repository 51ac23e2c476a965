//! Adding, changing, pausing and removing jobs and triggers.

use std::slice;
use std::sync::Arc;

use super::jobs::{self, Intent};
use super::triggers::{self, TriggerChange, announce};
use super::{declarations, dependents};
use crate::scheduler::model::{JobKey, Result, SchedulerError, Scope, Trigger};
use crate::scheduler::rules::declare::{Origin, Put};
use crate::scheduler::rules::versions::Versions;
use crate::scheduler::store::backend::{HostStage, NewJob};
use crate::scheduler::store::db::change_log::Count;
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::catalog::{Draft, TriggerDraft};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::local::signals::WakeReason;
use crate::scheduler::store::sql::tables::codec::{decode, encode};
use crate::scheduler::store::sql::tables::pause::{self, Pause};
use crate::scheduler::store::sql::tables::run::UNCLAIMED;
use crate::scheduler::store::sql::tables::{job, outcome, trigger};

/// Beyond this many, declarations made before the host has started are deferred, and written in
/// batches before the store does anything else. That is safe, because every start declares them again.
const WRITTEN_AT_ONCE: usize = 100;

/// Defers a declaration that can be written later. Any other job is returned, to be written now.
pub(crate) fn defer_job(shared: &SharedStore, job: NewJob, put: Put) -> Result<Option<Arc<Draft>>> {
    let (catalog, draft) = (&shared.catalog, Arc::new(Draft::new(job)?));
    let is_declaration = put == Put::Add && draft.code.is_some();
    if !is_declaration || catalog.stage() != HostStage::Starting || catalog.len() < WRITTEN_AT_ONCE
    {
        return Ok(Some(draft));
    }
    catalog.put_unwritten(&draft)?;
    shared.signals.raise(WakeReason::Anything);
    Ok(None)
}

pub(crate) async fn put_job(shared: &SharedStore, draft: Arc<Draft>, put: Put) -> Result {
    let (catalog, key) = (&shared.catalog, &draft.key);
    let _writing = catalog.writing.lock().await;
    let earlier = catalog.get(key);
    let mut tx = shared.pool.work().await?;
    if put == Put::Add && draft.code.is_some() && earlier.is_some() {
        // The job is a duplicate, unless another process has removed it.
        match job::find(&mut *tx, key).await {
            Err(SchedulerError::UnknownJob(_)) => {}
            found => return found.and(Err(put.refusal_of_job(key))),
        }
    }
    let intent = match put {
        Put::Add => Intent::Add,
        _ => Intent::Replace,
    };
    let written = jobs::write(&mut tx, slice::from_ref(&draft), intent).await?;
    if !written.refused.is_empty() {
        return Err(put.refusal_of_job(key));
    }
    let declared = draft.code.is_some().then(|| match earlier {
        Some(earlier) if put == Put::Replace => Arc::new(Draft::clone(&draft).on_top_of(&earlier)),
        _ => draft.clone(),
    });
    let node = shared.lease.node();
    declarations::list(&mut tx, node, declared.as_slice()).await?;
    tx.commit().await?;

    shared.claimed.give_back(|_, job| job.key == *key);
    match declared {
        Some(declared) => catalog.put(declared),
        None => catalog.withdraw(key),
    }
    if node != shared.lease.node() {
        catalog.review([key.clone()]);
    }
    announce(shared, written.armed);
    Ok(())
}

pub(crate) async fn remove_job(shared: &SharedStore, key: &JobKey) -> Result {
    let _writing = shared.catalog.writing.lock().await;
    let mut tx = shared.pool.work().await?;
    let id = job::lock_one(&mut tx, key).await?;
    for table in ["trigger", "batch", "job_state", "key"] {
        let delete = sql(format!("DELETE FROM hostling_{table} WHERE job_id = $1"));
        tx.run(delete.bind(id)).await?;
    }
    tx.run(sql("DELETE FROM hostling_job WHERE id = $1").bind(id))
        .await?;
    remove_runs(&mut tx, id).await?;
    tx.log.anything();
    let marked_at = tx.log.first_follow_up();
    tx.commit().await?;
    shared.catalog.withdraw(key);
    shared.claimed.give_back(|_, job| job.key == *key);
    if let Some(marked_at) = marked_at {
        dependents::judge_for_a_while(shared, marked_at).await;
        shared.signals.raise(WakeReason::Anything);
    }
    Ok(())
}

/// Deletes the waiting and failed runs of a removed job. Nodes end the runs that they have claimed,
/// and pruning deletes the rest.
pub(crate) async fn remove_runs(tx: &mut Tx, job: i64) -> Result {
    const BATCH: usize = 100_000;
    tx.write().await?;
    let condition = format!("{UNCLAIMED} AND job_id = $2");
    let first = (tx.dialect()).first_rows(
        ("hostling_run", "id"),
        &condition,
        "state, job_id, rank, id",
    );
    while outcome::delete(tx, outcome::deletion(&first).bind(BATCH).bind(job)).await? == BATCH {}
    // A zero count makes the summary check the job's queues again, even if no run was deleted.
    tx.log.count(Count::Unfinished, job, 0);
    tx.run(sql("DELETE FROM hostling_turn WHERE job_id = $1").bind(job))
        .await?;
    Ok(())
}

pub(crate) async fn put_trigger(
    shared: &SharedStore,
    key: &JobKey,
    trigger: Trigger,
    put: Put,
) -> Result {
    let draft = TriggerDraft::new(key, trigger)?;
    let mut tx = shared.pool.work().await?;
    let changes = vec![TriggerChange {
        job_id: job::lock_one(&mut tx, key).await?,
        job: key,
        draft: &draft,
        origin: Origin::Call,
        is_declared: false,
    }];
    let existing = triggers::existing(&mut tx, &changes).await?;
    if !put.allows(!existing.is_empty()) {
        return Err(put.refusal_of_trigger(key, draft.name()));
    }
    let armed = triggers::put(&mut tx, changes, existing).await?;
    tx.log.anything();
    tx.commit().await?;
    announce(shared, armed);
    Ok(())
}

/// A declared trigger comes back when it is next declared, as a removed job does.
pub(crate) async fn remove_trigger(shared: &SharedStore, key: &JobKey, name: &str) -> Result {
    let _writing = shared.catalog.writing.lock().await;
    let mut tx = shared.pool.work().await?;
    let id = job::lock_one(&mut tx, key).await?;
    let delete =
        sql("DELETE FROM hostling_trigger WHERE job_id = $1 AND name = $2 RETURNING declared");
    let was_declared = tx.one(delete.bind(id).bind(name)).await?;
    if was_declared.ok_or_else(|| Put::Replace.refusal_of_trigger(key, name))? {
        forget_declaration(&mut tx, id, name).await?;
    }
    tx.commit().await?;
    shared.catalog.withdraw_trigger(key, name);
    Ok(())
}

async fn forget_declaration(tx: &mut Tx, job: i64, trigger: &str) -> Result {
    let stored = sql("SELECT part_versions FROM hostling_job WHERE id = $1").bind(job);
    let stored: Option<String> = tx.one(stored).await?;
    let mut versions: Versions = stored.and_then(|it| decode(&it).ok()).unwrap_or_default();
    versions.forget(trigger);
    let save = sql("UPDATE hostling_job SET part_versions = $2 WHERE id = $1");
    tx.run(save.bind(job).bind(encode(&versions))).await
}

pub(crate) async fn set_paused(shared: &SharedStore, scope: &Scope, paused: bool) -> Result {
    let mirror = shared.mirror.lock().await;
    let mut tx = shared.pool.write().await?;
    let until = match paused {
        true => Pause::ON.0,
        false => tx.now.as_microsecond(),
    };
    // Resuming what is not paused must not skip a tick.
    let flip = |table, row| {
        let changes = format!("(paused_until = {0}) <> ($1 = {0})", Pause::ON.0);
        sql(format!(
            "UPDATE {table} SET paused_until = $1 WHERE {row} AND {changes}"
        ))
        .bind(until)
    };
    let flip = match scope {
        Scope::All | Scope::Group(_) => {
            let name = if let Scope::Group(name) = scope {
                name
            } else {
                ""
            };
            let add = sql("INSERT INTO hostling_group VALUES ($1, 0) ON CONFLICT DO NOTHING");
            tx.run(add.bind(name)).await?;
            flip("hostling_group", "name = $2").bind(name)
        }
        Scope::Job(key) => flip("hostling_job", "id = $2").bind(job::lock_one(&mut tx, key).await?),
        Scope::Trigger(key, name) => {
            let job = job::lock_one(&mut tx, key).await?;
            let trigger = trigger::find(&mut *tx, job, name).await?;
            let trigger = trigger.ok_or_else(|| Put::Replace.refusal_of_trigger(key, name))?;
            flip("hostling_trigger", "id = $2").bind(trigger.id)
        }
    };
    tx.run(flip).await?;
    let (all, groups) = pause::groups(tx.all(pause::select_groups()).await?);
    tx.log.anything();
    tx.commit().await?;
    mirror(all, groups);
    if paused {
        shared
            .claimed
            .give_back(|_, job| scope.holds_runs_of(&job.key));
    }
    shared.signals.raise(WakeReason::Anything);
    Ok(())
}

/// Applies the database's pauses to the jobs in memory.
pub(crate) async fn mirror_pauses(shared: &SharedStore, pool: &Arc<Pool>) -> Result {
    // Whichever call holds the lock is about to apply them.
    let Ok(mirror) = shared.mirror.try_lock() else {
        return Ok(());
    };
    let (all, groups) = pause::groups(pool.read(pause::select_groups()).await?);
    mirror(all, groups);
    Ok(())
}

pub(crate) async fn stored_jobs(shared: &SharedStore, keys: &[JobKey]) -> Result<Vec<JobKey>> {
    let select = job::ids_of(keys.iter().map(JobKey::as_str));
    let found: Vec<(JobKey, i64)> = shared.pool.read(select).await?;
    Ok(found.into_iter().map(|(key, _)| key).collect())
}
