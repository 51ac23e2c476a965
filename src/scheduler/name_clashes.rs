//! Warns of jobs in memory that have the key of a job in the database.
//!
//! They are not refused, since a program that stops storing a job could then not be deployed.

use std::time::Duration;

use foldhash::HashSet;
use tokio::time::{Instant, sleep};

use super::store::backend::Backend;
use super::store::memory::store::MemoryStore;

const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// The pause is this many times as long as a check, so checks take about 1% of the database's time.
const PAUSE_FACTOR: u32 = 100;

/// Checks repeatedly and never returns, since either job of a clash may be added at any time.
pub(super) async fn report(memory: &MemoryStore, database: &dyn Backend) {
    let mut reported = HashSet::default();
    loop {
        let (began, keys) = (Instant::now(), memory.job_keys());
        if !keys.is_empty()
            && let Ok(clashes) = database.stored_jobs(&keys).await
        {
            for job in clashes.iter().filter(|&job| !reported.contains(job)) {
                tracing::warn!(
                    job = job.as_str(),
                    "a job in memory hides the stored job with its key from this process; \
                     rename one, or remove the stored one from a client"
                );
            }
            reported = clashes.into_iter().collect();
        }
        sleep((began.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}
