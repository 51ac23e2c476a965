//! Acting on what others have done to this node's runs.

use std::sync::Arc;

use crate::scheduler::model::{AttemptResult, Result};
use crate::scheduler::rules::limits::is_held_by_pause;
use crate::scheduler::store::db::pool::Pool;
use crate::scheduler::store::sql::local::claimed::EndedClaim;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::job;
use crate::scheduler::store::sql::tables::run::{self, CLAIMED, RunRow};

/// Acts on cancellations, pauses and removals. With `is_unsure`, it also releases claims that were
/// committed without the node getting the reply.
pub(super) async fn watch(
    shared: &SharedStore,
    pool: &Arc<Pool>,
    node: i64,
    is_unsure: bool,
) -> Result {
    let claimed = &shared.claimed;
    let starts = claimed.starts();
    if starts.is_empty() && !is_unsure {
        return Ok(());
    }
    let mut tx = pool.quick().await?;
    let which = match is_unsure {
        true => CLAIMED,
        false => "cancellation IS NOT NULL AND node_id IS NOT NULL",
    };
    let own = run::select(&format!("{which} AND node_id = $1"));
    let rows = tx.queue(own.bind(node)).await?;
    let jobs = tx.queue(job::by_id(claimed.fetched_jobs())).await?;
    tx.commit().await?;

    let (rows, jobs) = (rows.rows::<RunRow>()?, job::by_ids(jobs.rows()?));
    let (known, unknown): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| starts.has(row));
    let cancelled = known.iter().filter(|row| row.run.cancellation.is_some());
    claimed.interrupt(&Vec::from_iter(cancelled.map(RunRow::id)));
    claimed.give_back(|fetched, _| {
        let is_held = |is_paused| is_held_by_pause(fetched.row.run.is_forced, is_paused);
        (jobs.get(&fetched.row.job)).is_none_or(|job| is_held(job.pause.is_on()))
    });
    if !unknown.is_empty() {
        let result = || AttemptResult::NotBegun;
        claimed.add_ended(unknown.into_iter().map(|row| EndedClaim {
            row: Box::new(row),
            result: result(),
        }));
    }
    Ok(())
}
