//! Checking the stored next times against this process's zone rules, once after it has started.
//!
//! A time that has become earlier would otherwise be noticed only when the old one came.
//!
//! A trigger that names no zone is given this process's, in which all nodes then read it. So nodes in
//! different zones agree on its ticks, and a change of the machines' zone applies once they restart.

use std::sync::Arc;

use crate::scheduler::model::Result;
use crate::scheduler::rules::ticks;
use crate::scheduler::store::db::pool::Pool;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::job;
use crate::scheduler::store::sql::tables::trigger::{self, Timings, TriggerRow};

const BATCH: usize = 1000;

/// Checks a batch of the triggers after that id, and gives the last if there may be more.
pub(super) async fn recheck(
    shared: &SharedStore,
    pool: &Arc<Pool>,
    after: i64,
) -> Result<Option<i64>> {
    let mut timings = Timings::default();
    let mut moves = |row: &mut TriggerRow| {
        let (cursor, zone_before) = (row.cursor()?, row.system_zone.take());
        let timing = timings.read(row).ok()?;
        row.use_own_zone(&timing);
        row.next = ticks::recheck(&timing, cursor, row.progress.previous);
        (row.next != Some(cursor.next) || row.system_zone != zone_before).then_some(())
    };
    let mut tx = pool.work().await?;
    let page = trigger::select("id > $1 ORDER BY id LIMIT $2");
    let mut rows: Vec<TriggerRow> = tx.all(page.bind(after).bind(BATCH)).await?;
    let last = rows.get(BATCH - 1).map(|row| row.id);
    rows.retain_mut(|row| moves(row).is_some());
    if !rows.is_empty() {
        let jobs = job::lock(&mut tx, Vec::from_iter(rows.iter().map(|row| row.job))).await?;
        rows = trigger::load(&mut *tx, Vec::from_iter(rows.iter().map(|row| row.id))).await?;
        // Another program's triggers go by that program's zone.
        let is_ours = |row: &TriggerRow| jobs.get(&row.job).is_some_and(|job| shared.has_code(job));
        rows.retain_mut(|row| is_ours(row) && moves(row).is_some());
        tx.log.anything();
        trigger::save_or_end(&mut *tx, &mut rows).await?;
    }
    tx.commit().await?;
    Ok(last)
}
