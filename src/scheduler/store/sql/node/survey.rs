//! Filling in the known queues from the tables, where the change log does not say enough.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::known_queues::KnownQueues;
use crate::scheduler::model::Result;
use crate::scheduler::store::db::change_log::LogPosition;
use crate::scheduler::store::db::pool::Pool;
use crate::scheduler::store::db::ranges::OPEN;
use crate::scheduler::store::sql::calls::live_nodes::LiveCode;
use crate::scheduler::store::sql::calls::registry::remove_runs;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::queue::{self, Checked, QueueId};
use crate::scheduler::store::sql::tables::{job, summary};

/// Finds every queue that has runs, and returns the position from which to follow the change log.
pub(super) async fn find_queues(known: &mut KnownQueues, pool: &Arc<Pool>) -> Result<LogPosition> {
    let mut tx = pool.quick().await?;
    let (end, queues) = (
        LogPosition::END.read_on(tx.dialect()),
        summary::queues(&tx, None),
    );
    let (end, queues) = (tx.queue(end).await?, tx.queue(queues).await?);
    tx.flush().await?;
    let (heads, server) = (summary::heads(queues)?, tx.server());
    let checked = tx.queue_batch(queue::check(&heads, None)).await?;
    tx.commit().await?;
    known.clear_queues();
    for (queue, _, bound, next, _) in checked.rows::<Checked>()? {
        next.inspect(|&next| known.add(queue, next..bound, usize::MAX));
    }
    Ok(LogPosition::of(end, server)?.0)
}

/// Scans the tables for queues, without the summary, in case rows have been changed by hand.
pub(super) async fn scan_queues(known: &mut KnownQueues, pool: &Arc<Pool>) -> Result {
    let mut tx = pool.quick().await?;
    let [runs, turns] = queue::find_all();
    let found = [tx.queue(runs).await?, tx.queue(turns).await?];
    tx.commit().await?;
    for queues in found {
        for (queue, first) in queues.rows::<(QueueId, i64)>()? {
            known.add(queue, first..OPEN, usize::MAX);
        }
    }
    Ok(())
}

/// Reads the rows of the jobs that the node does not know.
pub(super) async fn read_jobs(
    known: &mut KnownQueues,
    shared: &SharedStore,
    pool: &Arc<Pool>,
) -> Result {
    if known.unknown.is_empty() {
        return Ok(());
    }
    let ids = known.unknown.clone();
    let jobs = job::by_ids(pool.read(job::by_id(ids.iter().copied())).await?);
    for id in ids {
        if !jobs.contains_key(&id) {
            // Runs may have been enqueued while the job was being removed.
            let mut tx = pool.work().await?;
            remove_runs(&mut tx, id).await?;
            tx.commit().await?;
        }
        known.learn(shared, id, jobs.get(&id));
    }
    Ok(())
}

/// For each job with waiting runs that no live node can run, how many checks in a row have found it so.
#[derive(Default)]
pub(super) struct Orphans(HashMap<i64, u32>);

impl Orphans {
    /// Drops the held queues that are empty by now. Warns once of each job that no node can run,
    /// when two checks in a row find that.
    pub(super) async fn check(
        &mut self,
        known: &mut KnownQueues,
        shared: &SharedStore,
        pool: &Arc<Pool>,
    ) -> Result {
        let heads = known.held_heads();
        if heads.is_empty() {
            self.0.clear();
            return Ok(());
        }
        let mut tx = pool.quick().await?;
        let checked = tx.queue_batch(queue::check(&heads, None)).await?;
        let jobs = job::load(
            &mut *tx,
            Vec::from_iter(heads.iter().map(|it| it.queue.job)),
        )
        .await?;
        let mut jobs = Vec::from_iter(jobs.into_values());
        let live = LiveCode::find(shared, &mut tx, &jobs).await?;
        tx.commit().await?;
        known.move_on(checked)?;
        let waiting = HashSet::from_iter(known.held_heads().iter().map(|it| it.queue.job));
        for job in &jobs {
            known.learn(shared, job.id, Some(job));
        }
        jobs.retain(|job| waiting.contains(&job.id) && !live.runs(job));
        let before = std::mem::take(&mut self.0);
        for job in jobs {
            let checks = before
                .get(&job.id)
                .map_or(1, |checks| checks.saturating_add(1));
            self.0.insert(job.id, checks);
            if checks == 2 {
                let job = job.key.as_str();
                tracing::warn!(
                    job,
                    "runs are waiting, and no live node has this job's code"
                );
            }
        }
        Ok(())
    }
}
