//! Where the runs of each ordered partition begin, so that finding the oldest reads no dead rows.
//!
//! A run may be committed long after runs with higher ids. So these ids cover only the transactions
//! that the node has read in the change log, and a lookup has to allow for the unread ones.

use foldhash::HashMap;

use crate::scheduler::model::PartitionKey;

/// A job's entries are cleared at this many. With so many partitions, each has few dead rows.
const MAX_PARTITIONS: usize = 100_000;

#[derive(Default)]
pub(super) struct OldestRuns(HashMap<i64, OfJob>);

#[derive(Default)]
struct OfJob {
    ids: HashMap<PartitionKey, i64>,
    /// An upper bound on the values in `ids`.
    highest: i64,
}

impl OldestRuns {
    /// An id below which the partition has no run, or 0 if none is known.
    pub(super) fn first(&self, job: i64, key: &PartitionKey) -> i64 {
        let known = self.0.get(&job).and_then(|job| job.ids.get(key));
        known.copied().unwrap_or(0)
    }

    pub(super) fn note(&mut self, job: i64, key: PartitionKey, oldest: i64) {
        let job = self.0.entry(job).or_default();
        if job.ids.len() >= MAX_PARTITIONS {
            job.ids.clear();
        }
        job.ids.insert(key, oldest);
        job.highest = job.highest.max(oldest);
    }

    /// Records that any of the job's partitions may have new runs, with ids from `first` on.
    pub(super) fn hear(&mut self, job: i64, first: i64) {
        if let Some(job) = self.0.get_mut(&job).filter(|job| first < job.highest) {
            job.ids.values_mut().for_each(|id| *id = first.min(*id));
            job.highest = first;
        }
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = i64> {
        self.0.keys().copied()
    }

    pub(super) fn forget(&mut self, job: i64) {
        self.0.remove(&job);
    }
}
