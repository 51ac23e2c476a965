//! Adding, changing, pausing and removing jobs and triggers.

use std::slice;
use std::sync::Arc;

use super::declarations;
use super::jobs::{self, Intent};
use super::triggers::{self, Change, announce};
use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::job::key::JobKey;
use crate::scheduler::job::spec::JobSpec;
use crate::scheduler::query::Scope;
use crate::scheduler::store::backend::{Put, Stage};
use crate::scheduler::store::sql::db::database::Hint;
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::node::catalog::{Draft, TriggerDraft};
use crate::scheduler::store::sql::node::signals::Want;
use crate::scheduler::store::sql::shared::Shared;
use crate::scheduler::store::sql::tables::codec::{decode, encode};
use crate::scheduler::store::sql::tables::versions::Versions;
use crate::scheduler::store::sql::tables::{job, run};
use crate::scheduler::trigger::builder::Trigger;

/// Beyond this many, declarations made before the host has started are written in batches, before
/// anything else is done in the store. Nothing is risked by that: each start makes them anew.
const WRITTEN_AT_ONCE: usize = 100;

pub(crate) async fn put_job(shared: &Shared, spec: JobSpec, put: Put) -> Result {
    let catalog = &shared.catalog;
    let settings = spec.definition.settings.clone();
    let draft = Arc::new(Draft::new(spec)?);
    let key = &draft.key;
    let is_new_declaration = put == Put::Add && draft.code.is_some();
    if is_new_declaration && catalog.stage() == Stage::Starting && catalog.len() >= WRITTEN_AT_ONCE
    {
        catalog.put_unwritten(&draft)?;
        shared.signals.raise(Want::Anything);
        return Ok(());
    }

    declarations::flush(shared, &shared.pool).await?;
    let _writing = catalog.writing.lock().await;
    let earlier = catalog.get(key);
    let mut tx = shared.pool.work().await?;
    if is_new_declaration && earlier.is_some() {
        // Unless another process has removed it.
        match job::find(&mut *tx, key).await {
            Err(SchedulerError::UnknownJob(_)) => {}
            found => return found.and(Err(SchedulerError::DuplicateJob(key.clone()))),
        }
    }
    let (intent, refusal): (_, fn(_) -> _) = match put {
        Put::Add => (Intent::Add, SchedulerError::DuplicateJob),
        Put::Replace => (Intent::Replace, SchedulerError::UnknownJob),
    };
    let mut written = jobs::write(&mut tx, slice::from_ref(&draft), intent).await?;
    if let Some(key) = written.refused.pop() {
        return Err(refusal(key));
    }
    let declared = draft.code.is_some().then(|| match earlier {
        Some(earlier) if put == Put::Replace => Arc::new(Draft::clone(&draft).on_top_of(&earlier)),
        _ => draft.clone(),
    });
    let node = shared.lease.node();
    declarations::list(&mut tx, node, declared.as_slice()).await?;
    tx.commit().await?;

    match declared {
        Some(declared) => catalog.put(declared),
        None => catalog.withdraw(key),
    }
    if node != shared.lease.node() {
        catalog.review([key.clone()]);
    }
    let handlers = &shared.runner.toolkit.handlers;
    let handler = (settings.handler.as_ref()).and_then(|name| handlers.get(name));
    shared.holdings.change_job(key, &settings, handler.as_ref());
    announce(shared, written.armed);
    Ok(())
}

pub(crate) async fn remove_job(shared: &Shared, key: &JobKey) -> Result {
    let _writing = shared.catalog.writing.lock().await;
    let mut tx = shared.pool.work().await?;
    let id = job::lock_one(&mut tx, key).await?.id;
    run::cancel_waiting(&mut tx, id).await?;
    for table in ["trigger", "history", "tally", "failed", "key"] {
        tx.run(sql(format!("DELETE FROM hostling_{table} WHERE job_id = $1")).bind(id))
            .await?;
    }
    tx.run(sql("DELETE FROM hostling_job WHERE id = $1").bind(id))
        .await?;
    tx.hint(Hint::Anything);
    tx.commit().await?;
    shared.catalog.withdraw(key);
    shared.holdings.remove_job(key);
    Ok(())
}

pub(crate) async fn put_trigger(
    shared: &Shared,
    key: &JobKey,
    trigger: Trigger,
    put: Put,
) -> Result {
    let draft = TriggerDraft::new(key, trigger)?;
    let mut tx = shared.pool.work().await?;
    let changes = vec![Change {
        job_id: job::lock_one(&mut tx, key).await?.id,
        job: key,
        draft: &draft,
        is_declared: false,
    }];
    let mut existing = triggers::existing(&mut tx, &changes).await?;
    match (put, existing.is_empty()) {
        (Put::Add, false) => Err(SchedulerError::DuplicateTrigger(
            key.clone(),
            draft.name().into(),
        )),
        (Put::Replace, true) => Err(SchedulerError::UnknownTrigger(
            key.clone(),
            draft.name().into(),
        )),
        _ => Ok(()),
    }?;
    if draft.trigger.timing.is_countdown() {
        // With no timing to match, it starts afresh.
        existing.iter_mut().for_each(|row| row.timing.clear());
    }
    let armed = triggers::put(&mut tx, changes, existing).await?;
    tx.hint(Hint::Anything);
    tx.commit().await?;
    announce(shared, armed);
    Ok(())
}

/// One that is declared comes back when it is next declared, as a removed job does.
pub(crate) async fn remove_trigger(shared: &Shared, key: &JobKey, name: &str) -> Result {
    let _writing = shared.catalog.writing.lock().await;
    let mut tx = shared.pool.work().await?;
    let id = job::lock_one(&mut tx, key).await?.id;
    let delete =
        sql("DELETE FROM hostling_trigger WHERE job_id = $1 AND name = $2 RETURNING declared");
    let deleted = tx.row(delete.bind(id).bind(name)).await?;
    let unknown = || SchedulerError::UnknownTrigger(key.clone(), name.into());
    if deleted.ok_or_else(unknown)?.flag() {
        forget_declaration(&mut tx, id, name).await?;
    }
    tx.commit().await?;
    shared.catalog.withdraw_trigger(key, name);
    Ok(())
}

async fn forget_declaration(tx: &mut Tx, job: i64, trigger: &str) -> Result {
    let stored = tx
        .row(sql("SELECT versions FROM hostling_job WHERE id = $1").bind(job))
        .await?;
    let versions = stored.and_then(|mut row| decode(&row.text()).ok());
    let mut versions: Versions = versions.unwrap_or_default();
    versions.forget(trigger);
    let save = sql("UPDATE hostling_job SET versions = $2 WHERE id = $1");
    tx.run(save.bind(job).bind(encode(&versions))).await
}

pub(crate) async fn set_paused(shared: &Shared, scope: &Scope, paused: bool) -> Result {
    let mut tx = shared.pool.write().await?;
    let switch = sql(match paused {
        true => "INSERT INTO hostling_pause (job_group) VALUES ($1) ON CONFLICT DO NOTHING",
        false => "DELETE FROM hostling_pause WHERE job_group = $1",
    });
    match scope {
        Scope::All => tx.run(switch.bind("")).await?,
        Scope::Group(group) => tx.run(switch.bind(group.as_str())).await?,
        Scope::Job(key) => {
            let id = job::lock_one(&mut tx, key).await?.id;
            let set = sql("UPDATE hostling_job SET paused = $2 WHERE id = $1");
            tx.run(set.bind(id).bind(paused)).await?;
        }
        Scope::Trigger(key, name) => {
            let id = job::lock_one(&mut tx, key).await?.id;
            let set = sql("UPDATE hostling_trigger SET paused = $3
                WHERE job_id = $1 AND name = $2 RETURNING id");
            let found = tx
                .row(set.bind(id).bind(name.as_str()).bind(paused))
                .await?;
            found.ok_or_else(|| SchedulerError::UnknownTrigger(key.clone(), name.clone()))?;
        }
    }
    tx.hint(Hint::Anything);
    tx.commit().await?;
    shared.signals.raise(Want::Anything);
    Ok(())
}
