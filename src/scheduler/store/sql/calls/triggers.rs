//! Writing triggers, and arming them.

use std::sync::Arc;

use foldhash::HashMap;

use crate::scheduler::model::{JobKey, Pattern, Result, TriggerSettings};
use crate::scheduler::rules::declare::{self, Origin};
use crate::scheduler::store::db::connection::Counter;
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::local::catalog::{Armed, TriggerDraft};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::local::signals::WakeReason;
use crate::scheduler::store::sql::tables::codec::decode;
use crate::scheduler::store::sql::tables::job;
use crate::scheduler::store::sql::tables::trigger::{self, TriggerRow};

const BATCH: usize = 1000;

/// A trigger to add to or replace on a job, whose row must be locked.
pub(super) struct TriggerChange<'a> {
    pub(super) job_id: i64,
    pub(super) job: &'a JobKey,
    pub(super) draft: &'a TriggerDraft,
    pub(super) origin: Origin,
    /// If this is false, a trigger that was already declared stays declared.
    pub(super) is_declared: bool,
}

/// The triggers that the changes would replace.
pub(super) async fn existing(
    tx: &mut Tx,
    changes: &[TriggerChange<'_>],
) -> Result<Vec<TriggerRow>> {
    let jobs = changes.iter().map(|change| change.job_id);
    let select = match changes {
        [] => return Ok(Vec::new()),
        [first, ..] if jobs.clone().all(|job| job == first.job_id) => {
            let select = trigger::select("job_id = $1 AND name IN $2").bind(first.job_id);
            select.list(changes.iter().map(|change| change.draft.name()))
        }
        _ => trigger::select("job_id IN $1").list(jobs),
    };
    tx.all(select).await
}

/// Writes the triggers. Each keeps its pause, and is armed again only if its schedule has changed.
pub(super) async fn put(
    tx: &mut Tx,
    changes: Vec<TriggerChange<'_>>,
    existing: Vec<TriggerRow>,
) -> Result<Vec<Armed>> {
    let by_name = |row: TriggerRow| ((row.job, row.name.clone()), row);
    let mut existing: HashMap<_, _> = existing.into_iter().map(by_name).collect();
    let changes = Vec::from_iter(changes.into_iter().map(|change| {
        let row = existing.remove(&(change.job_id, change.draft.name().into()));
        (change, row)
    }));
    let new = changes.iter().filter(|(_, row)| row.is_none()).count();
    let mut ids = tx.new_ids(Counter::Others, new).await?.into_iter();

    let (mut rows, mut ended, mut armed) = (Vec::new(), Vec::new(), Vec::new());
    for (change, row) in changes {
        let (draft, trigger) = (change.draft, &change.draft.trigger);
        let is_same = row.as_ref().is_some_and(|row| {
            let times = decode(&row.settings).map(|it: TriggerSettings| it.times);
            (decode(&row.timing).ok().zip(times.ok())).is_some_and(|(timing, times)| {
                declare::keeps_its_time((&timing, times), trigger, change.origin)
            })
        });
        let mut row = row.unwrap_or_else(|| TriggerRow {
            id: ids.next().unwrap_or_default(),
            job: change.job_id,
            name: draft.name().into(),
            ..TriggerRow::default()
        });
        row.settings.clone_from(&draft.settings);
        row.is_declared |= change.is_declared;
        if !is_same {
            row.timing.clone_from(&draft.timing);
            row.system_zone = None;
            // An undeclared trigger may come from a client, whose time zone must not be used.
            if change.is_declared {
                row.use_own_zone(&trigger.timing);
            }
            row.arm(&trigger.timing, tx.now);
            armed.push(Armed {
                job_id: row.job,
                id: row.id,
                job: change.job.clone(),
                trigger: trigger.clone(),
                next: row.next_tick(),
            });
        }
        match row.next {
            None if !is_same => ended.push(row.id),
            _ => rows.push(row),
        }
    }
    trigger::save(&mut **tx, &rows, &ended).await?;
    Ok(armed)
}

/// Reports newly armed triggers and wakes the worker. Call it after the commit.
pub(super) fn announce(shared: &SharedStore, armed: Vec<Armed>) {
    (shared.catalog.hold_early(armed).iter()).for_each(|armed| tell(shared, armed));
    shared.signals.raise(WakeReason::Anything);
}

fn tell(shared: &SharedStore, armed: &Armed) {
    let (reporter, name) = (
        &shared.executor.reporter,
        armed.trigger.settings.name.as_str(),
    );
    match armed.next {
        Some(next) => reporter.scheduled(&armed.job, Some(name), next),
        None => reporter.has_no_ticks(&armed.job, name),
    }
}

/// Arms again the triggers that were added before the host started, so that their delays count from now.
pub(super) async fn arm_again(shared: &SharedStore, pool: &Arc<Pool>) -> Result {
    while !shared.catalog.early(1).is_empty() {
        let _writing = shared.catalog.writing.lock().await;
        let mut early = shared.catalog.early(BATCH);
        let mut tx = pool.work().await?;
        move_to_now(&mut tx, &mut early).await?;
        tx.log.anything();
        tx.commit().await?;
        shared.catalog.mark_armed(early.len());
        early.iter().for_each(|armed| tell(shared, armed));
    }
    Ok(())
}

async fn move_to_now(tx: &mut Tx, early: &mut [Armed]) -> Result {
    let moves = |armed: &&mut Armed| {
        let is_cron = matches!(armed.trigger.timing.pattern, Pattern::Cron(_));
        let first = || armed.trigger.timing.arm(tx.now).map(|cursor| cursor.next);
        !is_cron || first() != armed.next
    };
    let moving = early.iter_mut().filter(moves);
    let mut moving: HashMap<_, _> = moving.map(|armed| (armed.id, armed)).collect();
    if moving.is_empty() {
        return Ok(());
    }
    job::lock(
        tx,
        Vec::from_iter(moving.values().map(|armed| armed.job_id)),
    )
    .await?;
    let mut rows = trigger::load(&mut **tx, Vec::from_iter(moving.keys().copied())).await?;
    // Skip the triggers that have fired or been changed since they were armed.
    rows.retain(|row| row.progress.fired == 0 && row.next_tick() == moving[&row.id].next);
    for row in &mut rows {
        moving.entry(row.id).and_modify(|armed| {
            row.arm(&armed.trigger.timing, tx.now);
            armed.next = row.next_tick();
        });
    }
    trigger::save_or_end(&mut **tx, &mut rows).await
}
