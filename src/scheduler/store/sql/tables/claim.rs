//! Claiming runs, and reading those that a claim gives back.
//!
//! Sending and reading all of a run's columns costs a fifth of its claim. Most runs are unchanged since
//! they were enqueued, so a claim returns the whole row only for the others.

use jiff::Timestamp;

use super::epoch;
use super::pause::{self, Pause};
use super::queue::{Head, RunQueue};
use super::run::{Claim, MAX_INLINE, RunRow, Status, rank_code};
use crate::scheduler::model::{PartitionKey, Result, Run, RunId, RunState};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::ranges::OPEN;
use crate::scheduler::store::db::row::Row;
use crate::scheduler::store::db::statement::{Batch, rows, sql};
use crate::throttle::priority::Priority;

/// A claimed run, with its data unless that is in `hostling_data`. The row is boxed, since it moves
/// through several collections of thousands on its way to being settled.
pub(crate) type ClaimedRun = (Box<RunRow>, Option<String>);

/// The values that are the same for every run that one statement claims.
#[derive(Clone, Copy)]
pub(crate) struct ClaimTerms {
    /// The rank of the queue that the runs are claimed from.
    pub(crate) rank: Rank,
    pub(crate) node: i64,
    pub(crate) status: Status,
    pub(crate) now: Timestamp,
}

/// The `RETURNING` clause of a claim. `rank` is the SQL for the code of the rank in its `ClaimTerms`.
pub(crate) fn returning(dialect: &SqlDialect, rank: &str) -> String {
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
    /// Appends to `runs` the runs in the answer to a statement that ends with [`returning`].
    pub(crate) fn read(self, answer: Answer, runs: &mut Vec<ClaimedRun>) -> Result {
        let rows = answer.take()?;
        runs.reserve(rows.len());
        (rows.into_iter()).try_for_each(|row| self.read_row(row).map(|run| runs.push(run)))
    }

    fn read_row(self, mut row: Row) -> Result<ClaimedRun> {
        let (whole, data): (Option<String>, Option<String>) = row.get()?;
        if let Some(whole) = whole {
            return Ok((Box::new(Row::of_json(&whole)?.get()?), data));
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
        Ok((Box::new(row), data))
    }
}

/// A node's request to claim runs from several queues of the same rank.
pub(crate) struct ClaimRequest<'a> {
    pub(crate) terms: ClaimTerms,
    /// Each range, with the most runs to claim from it. Either all the ranges are open, or none is.
    pub(crate) heads: &'a [(Head, usize)],
    /// The most bytes of data that the claimed runs may have in total.
    pub(crate) bytes: usize,
}

impl ClaimRequest<'_> {
    /// The statement that claims the runs. Read its answer with [`ClaimTerms::read`].
    ///
    /// The jobs must be locked. The node planned the claim from cached state, so the statement skips
    /// whatever another process has since made invalid: by pausing the job, claiming runs or removing
    /// the node.
    pub(crate) fn statement(&self, dialect: &SqlDialect) -> Batch {
        let (pause, paused, forced) = (pause::OF_JOB, Pause::ON.0, rank_code(Rank::Forced));
        let wanted = format!(
            "(SELECT asked.*, most - CASE WHEN most IS NULL THEN 0 ELSE (SELECT count(*)
                FROM hostling_run WHERE {}) END AS room
            FROM {{rows}} AS asked
            WHERE (SELECT $2 = {forced} OR {pause} < {paused} FROM hostling_job AS job WHERE id = asked.job)
                AND EXISTS (SELECT 1 FROM hostling_node WHERE id = $3 {})) AS wanted",
            epoch::claimed_of("asked.job"),
            dialect.for_key_share
        );
        let most = self.heads.iter().map(|&(_, runs)| runs).max();
        let queue = RunQueue {
            state: &(Status::Ready as i64).to_string(),
            job: "wanted.job",
            rank: "$2",
        };
        let runs = match self.heads[0].0.range.end {
            OPEN => queue.from("wanted.first"),
            _ => queue.between("wanted.first", "wanted.bound"),
        };
        let chosen = (dialect.heads_of_queues.replace("{wanted}", &wanted))
            .replace("{head}", &runs)
            .replace("{most}", "$6");
        // With one job, look the epoch up once. A lookup for each run would cost a tenth of the claim.
        let job = if self.heads.len() == 1 {
            "$7"
        } else {
            "hostling_run.job_id"
        };
        let take = sql(format!(
            "UPDATE hostling_run SET node_id = $3, state = $4, started_at = $5, epoch = {}
            WHERE {chosen} {}",
            epoch::of(job),
            returning(dialect, "$2"),
        ));
        let take = take
            .bind(self.bytes)
            .bind(rank_code(self.terms.rank))
            .bind(self.terms.node);
        rows(self.heads)
            .column("job", |(head, _)| head.queue.job)
            .column("first", |(head, _)| head.range.start)
            .column("bound", |(head, _)| head.range.end)
            .column("most", |(head, _)| head.limit)
            .column("runs", |(_, runs)| *runs)
            .within(
                take.bind(self.terms.status as i64)
                    .bind(self.terms.now)
                    .bind(most)
                    .bind(self.heads[0].0.queue.job),
            )
    }
}
