//! Keeping this node's claims and the database in step.

use std::sync::Arc;

use crate::scheduler::model::{AttemptResult, Result};
use crate::scheduler::rules::limits::is_held_by_pause;
use crate::scheduler::store::sql::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::db::statement::{sql, update};
use crate::scheduler::store::sql::local::claimed::Ended;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::job;
use crate::scheduler::store::sql::tables::run::{self, CLAIMED, RunRow, Status};

/// Acts on cancellations, pauses and removals, and says which runs have begun. With `is_unsure`, it
/// also looks for claims that were committed though the answer never came.
pub(super) async fn watch(shared: &Shared, pool: &Arc<Pool>, node: i64, is_unsure: bool) -> Result {
    let claimed = &shared.claimed;
    let starts = claimed.starts();
    if starts.is_empty() && !is_unsure {
        return Ok(());
    }
    let mut tx = pool.work().await?;
    let own = format!("{CLAIMED} AND node_id = $1 AND (cancellation IS NOT NULL OR $2 = 1)");
    let rows: Vec<RunRow> = tx.all(run::select(&own).bind(node).bind(is_unsure)).await?;
    let jobs = job::load(&mut *tx, claimed.fetched_jobs()).await?;
    mark_running(&mut tx, claimed.take_newly_begun(), node).await?;
    tx.commit().await?;

    let (known, unknown): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| starts.has(row));
    let cancelled = known.iter().filter(|row| row.run.cancellation.is_some());
    claimed.interrupt(&Vec::from_iter(cancelled.map(RunRow::id)));
    claimed.give_back(|fetched, _| {
        let is_held = |is_paused| is_held_by_pause(fetched.row.run.is_forced, is_paused);
        (jobs.get(&fetched.row.job)).is_none_or(|job| is_held(job.pause.is_on()))
    });
    if !unknown.is_empty() {
        let result = || AttemptResult::NotBegun;
        claimed.add_ended(unknown.into_iter().map(|row| Ended {
            row,
            result: result(),
        }));
    }
    Ok(())
}

async fn mark_running(tx: &mut Tx, mut rows: Vec<RunRow>, node: i64) -> Result {
    if rows.is_empty() {
        return Ok(());
    }
    rows.sort_by_key(RunRow::id);
    job::lock(tx, Vec::from_iter(rows.iter().map(|row| row.job))).await?;
    let still_ours = sql("AND node_id = $2")
        .bind(Status::Running as i64)
        .bind(node);
    let begun = update("hostling_run", &rows, RunRow::id)
        .column("started_at", |row| row.claim.map(|claim| claim.since))
        .also("state = $1,", still_ours);
    tx.send(begun).await
}
