//! The runs that a claim gives back.
//!
//! Sending and reading all of a run's columns costs a fifth of its claim. Most runs are still as they
//! were requested, so only the others come with their whole row.

use jiff::Timestamp;

use super::run::{Claim, MAX_INLINE, RunRow, Status, rank_code};
use crate::scheduler::model::{PartitionKey, Result, Run, RunId, RunState};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::dialect::Dialect;
use crate::scheduler::store::db::row::Row;
use crate::throttle::priority::Priority;

/// A claimed run, with its data unless that is in `hostling_data`.
pub(crate) type ClaimedRun = (RunRow, Option<String>);

/// What one statement claims runs as.
#[derive(Clone, Copy)]
pub(crate) struct ClaimTerms {
    /// That of the queue.
    pub(crate) rank: Rank,
    pub(crate) node: i64,
    pub(crate) status: Status,
    pub(crate) now: Timestamp,
}

/// Ends the statement, in which `rank` is the code of its terms' rank.
pub(crate) fn returning(dialect: &Dialect, rank: &str) -> String {
    let of_priority = rank_code(Rank::Priority(Priority::HIGHEST));
    format!(
        "RETURNING CASE WHEN attempt > 1 OR rank <> {rank} OR rank <> priority + {of_priority}
                OR coalesce(crashes, cancellation, recorded, begun, follows) IS NOT NULL
                OR trigger_name IS NOT NULL OR size > {MAX_INLINE}
            THEN CAST({}({}) AS TEXT) END, data, id, job_id, scheduled_at, partition_key",
        dialect.json_array,
        RunRow::COLUMNS
    )
}

impl ClaimTerms {
    /// Adds the runs in the answer to a statement that ends with [`returning`].
    pub(crate) fn read(self, answer: Answer, runs: &mut Vec<ClaimedRun>) -> Result {
        let rows = answer.take()?;
        runs.reserve(rows.len());
        (rows.into_iter()).try_for_each(|row| self.read_row(row).map(|run| runs.push(run)))
    }

    fn read_row(self, mut row: Row) -> Result<ClaimedRun> {
        let (whole, data): (Option<String>, Option<String>) = row.get()?;
        if let Some(whole) = whole {
            return Ok((Row::of_json(&whole)?.get()?, data));
        }
        let (id, job, scheduled_at, partition): (_, _, _, Option<String>) = row.get()?;
        let row = RunRow {
            run: Run {
                state: RunState::Running,
                partition: partition.map(PartitionKey::new),
                ..Run::new(RunId::stored(id), self.rank.priority(), scheduled_at)
            },
            job,
            claim: Some(Claim {
                node: self.node,
                since: self.now,
                has_begun: self.status == Status::Running,
            }),
            recorded: (0, 0),
            size: data.as_ref().map_or(0, String::len),
            follows: false,
        };
        Ok((row, data))
    }
}
