//! Checking triggers' stored next times against this process's time zone rules, once after start-up.
//!
//! Otherwise a tick that the rules have moved earlier would be noticed only at its old time.
//!
//! A trigger that names no zone is assigned this process's zone, which all nodes then use for it. So
//! nodes in different zones agree on its ticks, and a change of the machines' zone applies once they
//! restart.

use std::sync::Arc;

use crate::scheduler::model::Result;
use crate::scheduler::store::db::pool::Pool;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::job;
use crate::scheduler::store::sql::tables::trigger::{self, Timings, TriggerRow};

const BATCH: usize = 1000;

/// Checks a batch of the triggers with ids above `after`. Returns the last id if there may be more.
pub(super) async fn recheck(
    shared: &SharedStore,
    pool: &Arc<Pool>,
    after: i64,
) -> Result<Option<i64>> {
    let mut tx = pool.work().await?;
    let (mut timings, now) = (Timings::default(), tx.now);
    let mut moves = |row: &mut TriggerRow| {
        // It is due, and gets its zone when it is fired.
        if row.provisional.is_some() {
            return None;
        }
        let before = (row.next, row.system_zone.take());
        let timing = timings.read(row).ok()?;
        row.use_own_zone(&timing);
        // A trigger that has no tick left ends when its old time comes.
        row.next = row.rechecked(&timing, now).or(row.next);
        (row.next != before.0 || row.system_zone != before.1).then_some(())
    };
    let page = trigger::select("id > $1 ORDER BY id LIMIT $2");
    let mut rows: Vec<TriggerRow> = tx.all(page.bind(after).bind(BATCH)).await?;
    let last = rows.get(BATCH - 1).map(|row| row.id);
    rows.retain_mut(|row| moves(row).is_some());
    if !rows.is_empty() {
        let jobs = job::lock(&mut tx, Vec::from_iter(rows.iter().map(|row| row.job))).await?;
        rows = trigger::load(&mut *tx, Vec::from_iter(rows.iter().map(|row| row.id))).await?;
        // Leave alone the triggers of jobs that this process cannot run: they use another program's zone.
        let is_ours = |row: &TriggerRow| jobs.get(&row.job).is_some_and(|job| shared.has_code(job));
        rows.retain_mut(|row| is_ours(row) && moves(row).is_some());
        tx.log.anything();
        trigger::save(&mut *tx, &rows, &[]).await?;
    }
    tx.commit().await?;
    Ok(last)
}
