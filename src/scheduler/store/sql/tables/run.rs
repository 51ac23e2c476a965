//! Rows of `hostling_run`, and the outcomes of runs that have left it.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use super::codec::encode;
use super::lane;
use crate::clock::wall::later;
use crate::scheduler::error::Result;
use crate::scheduler::run::record::Outcome;
use crate::scheduler::store::sql::db::link::Link;
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::{Row, insert, sql};

/// How long after a run's end its outcome can still be asked for.
pub(crate) const OUTCOME_LIFETIME: Duration = Duration::from_secs(7 * 86_400);

/// In the column `interrupted`: the run is to stop if it is going.
pub(crate) const INTERRUPTED: i64 = 1;
/// In the column `interrupted`: the next tick takes the run's place, even if it has not begun.
pub(crate) const REPLACED: i64 = 2;

/// A run that this many nodes have died with is suspected of killing them.
pub(crate) const SUSPECT_CRASHES: u32 = 2;

#[derive(Clone, Debug, Default)]
pub(crate) struct RunRow {
    pub(crate) id: i64,
    pub(crate) job: i64,
    pub(crate) priority: i64,
    pub(crate) scheduled_at: Timestamp,
    pub(crate) attempt: u32,
    /// How many nodes died during this attempt.
    pub(crate) crashes: u32,
    pub(crate) is_replaced: bool,
    /// The trigger whose later ticks mind this run.
    pub(crate) trigger_id: Option<i64>,
    pub(crate) trigger_name: Option<String>,
    /// Whether it is a tick of a trigger that recurs.
    pub(crate) recurs: bool,
    pub(crate) data: Option<String>,
    pub(crate) wait: Wait,
}

/// What a run waits for when it is inserted, besides a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Wait {
    #[default]
    Nothing,
    Until(Timestamp),
    EarlierRun,
}

impl Wait {
    pub(crate) fn delay(now: Timestamp, delay: Duration) -> Self {
        match delay {
            Duration::ZERO => Self::Nothing,
            delay => Self::Until(later(now, delay)),
        }
    }

    pub(crate) fn until(self) -> Option<Timestamp> {
        match self {
            Self::Until(time) => Some(time),
            _ => None,
        }
    }
}

impl RunRow {
    /// What [`read`](Self::read) understands.
    pub(crate) const COLUMNS: &str = "id, job_id, priority, scheduled_at, attempt, crashes,
        interrupted, trigger_id, trigger_name, recurs, data";

    pub(crate) fn read(row: &mut Row) -> Self {
        Self {
            id: row.int(),
            job: row.int(),
            priority: row.int(),
            scheduled_at: row.time(),
            attempt: row.count(),
            crashes: row.count(),
            is_replaced: row.int() == REPLACED,
            trigger_id: row.maybe_int(),
            trigger_name: row.maybe_text(),
            recurs: row.flag(),
            data: row.maybe_text(),
            wait: Wait::Nothing,
        }
    }

    /// Of the lane that it is claimed from.
    pub(crate) fn rank(&self) -> i64 {
        match self.crashes {
            SUSPECT_CRASHES.. => lane::SUSPECT_RANK,
            _ => lane::rank(self.priority),
        }
    }

    fn lane(&self) -> i64 {
        match self.wait {
            Wait::Nothing => lane::ready(self.rank(), self.job),
            Wait::Until(_) => lane::DELAYED + self.job,
            Wait::EarlierRun => lane::BEHIND + self.job,
        }
    }

    /// Whether the columns after `scheduled_at`, other than `data`, have their defaults.
    fn is_plain(&self) -> bool {
        let is_first = self.attempt == 1 && self.crashes == 0;
        is_first && self.wait == Wait::Nothing && self.trigger_name.is_none()
    }
}

pub(crate) async fn add(link: &mut dyn Link, runs: &[RunRow]) -> Result {
    for runs in chunks(runs) {
        let mut rows = insert("hostling_run", runs)
            .column("lane", RunRow::lane)
            .column("id", |run| run.id)
            .column("job_id", |run| run.job)
            .column("priority", |run| run.priority)
            .column("scheduled_at", |run| run.scheduled_at)
            .column("data", |run| run.data.as_deref());
        if !runs.iter().all(RunRow::is_plain) {
            rows = rows
                .column("attempt", |run| run.attempt)
                .column("crashes", |run| run.crashes)
                .column("not_before", |run| run.wait.until())
                .column("trigger_id", |run| run.trigger_id)
                .column("trigger_name", |run| run.trigger_name.as_deref())
                .column("recurs", |run| run.recurs);
        }
        link.insert(rows.plain()).await?;
    }
    Ok(())
}

/// Pieces of about a megabyte, so that no statement is long in coming or too large to send.
fn chunks(runs: &[RunRow]) -> Vec<&[RunRow]> {
    let mut bytes = 0;
    let is_full = |run: &RunRow| {
        bytes += 100 + run.data.as_ref().map_or(0, String::len);
        let is_full = bytes >= 1 << 20;
        if is_full {
            bytes = 0;
        }
        is_full
    };
    runs.split_inclusive(is_full).collect()
}

/// How many runs of each job the cluster's nodes have.
pub(crate) async fn count_claimed(link: &mut dyn Link) -> Result<HashMap<i64, usize>> {
    let count = sql("SELECT job_id, count(*) FROM hostling_run WHERE lane > $1 GROUP BY job_id");
    let by_job = |row: &mut Row| (row.int(), row.count());
    link.read(count.bind(lane::CLAIMED), by_job).await
}

/// Notes how runs ended for good. Success is what no note means, so most runs cost nothing here.
pub(crate) async fn note_outcomes(tx: &mut Tx, outcomes: &[(i64, Outcome)]) -> Result {
    let notes = Vec::from_iter(outcomes.iter().filter(|(_, it)| !it.is_success()));
    let rows = insert("hostling_outcome", &notes)
        .column("run_id", |note| note.0)
        .column("outcome", |note| encode(&note.1))
        .column("expires_at", |_| later(tx.now, OUTCOME_LIFETIME))
        .ending("ON CONFLICT (run_id) DO NOTHING");
    tx.insert(rows).await.map(drop)
}

/// Ends the waiting runs of a job that is gone.
pub(crate) async fn cancel_waiting(tx: &mut Tx, job: i64) -> Result {
    tx.write().await?;
    loop {
        let delete = sql(format!(
            "DELETE FROM hostling_run WHERE job_id = $1 AND {} RETURNING id",
            tx.dialect().heads_of_lanes
        ));
        let delete = delete.bind(job).list(lane::waiting(job)).bind(250_000_i64);
        let cancelled = |row: &mut Row| (row.int(), Outcome::Cancelled);
        let outcomes: Vec<_> = tx.read(delete, cancelled).await?;
        if outcomes.is_empty() {
            return Ok(());
        }
        note_outcomes(tx, &outcomes).await?;
    }
}
