//! Failed runs, grouped by what went wrong.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Serialize;

use super::id::RunId;
use super::record::Outcome;
use crate::scheduler::model::job::key::JobKey;

/// The failed runs of one job that ended alike. Of a long error, only about the first 270
/// characters are compared. [`Query::failed_with`](crate::scheduler::Query::failed_with) finds them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FailureGroup {
    /// Their job.
    pub job: JobKey,
    /// How the newest of them ended.
    pub outcome: Outcome,
    /// How many there are.
    pub runs: u64,
    /// The one with the highest id.
    pub newest: RunId,
    /// When the last of them failed.
    pub last_failed_at: Option<Timestamp>,
}

impl FailureGroup {
    /// The largest first, and then the newest.
    pub(crate) fn sort(groups: &mut Vec<Self>, most: usize) {
        groups.sort_by_key(|group| Reverse((group.runs, group.newest)));
        groups.truncate(most);
    }
}
