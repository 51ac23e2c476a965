//! Where an unfinished run stands.
//!
//! A lane is a kind and an id in one number, so that one index orders the whole queue: the ready
//! runs by rank and job, then those that wait for something else, then those that nodes have.
//! Stepping from lane to lane finds the jobs that have work, however long their backlogs are.

use crate::scheduler::error::Result;
use crate::scheduler::store::sql::db::link::Link;
use crate::scheduler::store::sql::db::statement::sql;

/// A lane is its kind times this, plus the id of a job or node.
pub(crate) const KIND: i64 = 1_000_000_000_000_000;
/// The kinds of ready lanes are their ranks. Suspects come first, and then the ten priorities.
pub(crate) const SUSPECT_RANK: i64 = 0;
/// Runs that have a not-before time. Every ready lane is below this.
pub(crate) const DELAYED: i64 = 11 * KIND;
/// Runs that wait for an earlier run of their trigger.
pub(crate) const BEHIND: i64 = 12 * KIND;
/// Runs that a node has. These lanes come last.
pub(crate) const CLAIMED: i64 = 13 * KIND;

/// An assignment for `UPDATE hostling_run` that makes a run ready. No suspect needs it.
pub(crate) const MAKE_READY: &str =
    "lane = (priority + 1) * 1000000000000000 + job_id, not_before = NULL";

pub(crate) fn rank(priority: i64) -> i64 {
    priority + 1
}

pub(crate) fn ready(rank: i64, job: i64) -> i64 {
    rank * KIND + job
}

/// The job or node.
pub(crate) fn owner(lane: i64) -> i64 {
    lane % KIND
}

/// All the lanes in which a job's runs can wait.
pub(crate) fn waiting(job: i64) -> impl Iterator<Item = i64> {
    (0..CLAIMED / KIND).map(move |kind| kind * KIND + job)
}

/// A common table `occupied (lane)`: the first `$3` lanes above `$1` and below `$2` that have runs.
pub(crate) const OCCUPIED: &str = "WITH RECURSIVE step (lane) AS (
        SELECT (SELECT lane FROM hostling_run WHERE lane > $1 AND lane < $2 ORDER BY lane LIMIT 1)
        UNION ALL
        SELECT (SELECT run.lane FROM hostling_run AS run
                WHERE run.lane > step.lane AND run.lane < $2 ORDER BY run.lane LIMIT 1)
        FROM step WHERE step.lane IS NOT NULL
    ), occupied AS (SELECT lane FROM step WHERE lane IS NOT NULL LIMIT $3)";

/// The nodes that have runs, whether or not they are still there.
pub(crate) async fn claimants(link: &mut dyn Link) -> Result<Vec<i64>> {
    let lanes = sql(format!("{OCCUPIED} SELECT lane FROM occupied"));
    let lanes = lanes.bind(CLAIMED).bind(i64::MAX).bind(i64::MAX);
    link.read(lanes, |row| owner(row.int())).await
}
