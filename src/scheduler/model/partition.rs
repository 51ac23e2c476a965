//! Snapshots of partitions.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Serialize;

use super::job::key::JobKey;
use super::run::id::RunId;

/// A partition that has runs ready or running, or is held: blocked by a failed run or a snooze.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// Its job.
    pub job: JobKey,
    /// Its key within the job.
    pub key: String,
    /// Runs that are ready.
    pub ready: u64,
    /// Runs that are running, or that a node has fetched.
    pub running: u64,
    /// The failed run that holds it, if it is ordered.
    pub held_by: Option<RunId>,
    /// The end of the snooze that holds it.
    pub held_until: Option<Timestamp>,
}

impl PartitionInfo {
    /// Those that are held first, and then the busiest.
    pub(crate) fn sort(partitions: &mut Vec<Self>, most: usize) {
        let order = |it: &Self| {
            let is_held = it.held_by.is_some() || it.held_until.is_some();
            Reverse((is_held, it.ready + it.running))
        };
        partitions.sort_by(|a, b| (order(a), &a.job, &a.key).cmp(&(order(b), &b.job, &b.key)));
        partitions.truncate(most);
    }
}
