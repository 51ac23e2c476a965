//! Queues: the ready runs of one job and rank, oldest first, or the turns of their partitions.
//!
//! Each is read only in the ranges where it may have something. Suspects go newest first, since the
//! newest is the likeliest to be what has begun to kill nodes.

use std::ops::Range;

use jiff::Timestamp;

use super::claim::{self, ClaimTerms};
use super::epoch;
use super::pause::{self, Pause};
use super::run::{Status, rank_code, rank_of_code};
use super::turn::{self, OF_PARTITIONS};
use crate::scheduler::model::{Effect, Result, Run};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::request::time_of;
use crate::scheduler::store::db::change_log::LogEntries;
use crate::scheduler::store::db::dialect::Dialect;
use crate::scheduler::store::db::ranges::OPEN;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Batch, Statement, rows, sql};
use crate::throttle::priority::Priority;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueId {
    pub(crate) job: i64,
    pub(crate) rank: Rank,
    /// Its ranges are then of times, and not of runs' ids.
    pub(crate) is_of_partitions: bool,
}

impl QueueId {
    pub(crate) fn of_code(job: i64, code: i64) -> Option<Self> {
        Some(Self {
            job,
            rank: rank_of_code(code % OF_PARTITIONS)?,
            is_of_partitions: code >= OF_PARTITIONS,
        })
    }

    fn code(self) -> i64 {
        rank_code(self.rank) + OF_PARTITIONS * i64::from(self.is_of_partitions)
    }
}

impl FromRow for QueueId {
    fn from_row(row: &mut Row) -> Result<Self> {
        let job = row.get()?;
        row.coded("a queue", |code| Self::of_code(job, code))
    }
}

/// Adds what the nodes have to know of a run that a rule has made or moved.
///
/// A range that is open lets a claim take later runs that the node has yet to hear of. Behind a run
/// that is not new, it would be mostly dead rows.
pub(crate) fn announce(
    log: &mut LogEntries,
    (job, run, effect): (i64, &Run, &Effect),
    is_new: bool,
    now: Timestamp,
) {
    let (id, rank) = (run.id.number() as i64, Rank::of(run));
    match *effect {
        Effect::Queue if run.partition.is_some() => turn::announce(log, (job, rank), now),
        Effect::Queue => log.ready(
            (job, rank_code(rank)),
            id..if is_new { OPEN } else { id + 1 },
        ),
        Effect::Schedule(due) => log.due(time_of(due, now)),
        Effect::Interrupt => log.anything(),
        Effect::Block | Effect::End(_) | Effect::Delete => {}
    }
}

/// A range of a queue.
#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) queue: QueueId,
    pub(crate) range: Range<i64>,
    /// Its job's concurrency limit.
    pub(crate) limit: Option<u32>,
}

/// The rest of a `SELECT` for a queue's runs. No other index could give a range of ranks.
fn runs_of(job: &str, rank: &str) -> String {
    let ready = Status::Ready;
    format!("FROM hostling_run WHERE {ready} AND job_id = {job} AND rank BETWEEN {rank} AND {rank}")
}

fn runs_from(job: &str, rank: &str, first: &str) -> String {
    let runs = runs_of(job, rank);
    format!("{runs} AND (rank, id) >= ({rank}, {first}) ORDER BY rank, id")
}

/// For a range that is not open. Only an equal rank lets the scan stop at its end.
fn runs_between(job: &str, rank: &str, first: &str, bound: &str) -> String {
    format!(
        "FROM hostling_run WHERE {} AND job_id = {job} AND rank = {rank}
            AND id >= {first} AND id < {bound} ORDER BY id",
        Status::Ready
    )
}

/// The id of the run that is next in the queue, or the time of its next turn.
fn next_of(job: &str, code: &str, first: &str) -> String {
    format!(
        "CASE WHEN {code} >= {OF_PARTITIONS} THEN (SELECT at FROM hostling_turn
            WHERE job_id = {job} AND rank = {code} - {OF_PARTITIONS} AND at >= {first} ORDER BY at LIMIT 1)
        WHEN {code} = {} THEN (SELECT id {} ORDER BY rank DESC, id DESC LIMIT 1)
        ELSE (SELECT id {} LIMIT 1) END",
        rank_code(Rank::Suspect),
        runs_of(job, code),
        runs_from(job, code, first)
    )
}

/// Begins a statement, and gives it the table `ranges` with the column `head`: one row for each range
/// of an index, at the cost of one lookup each. `next` is the rest of a `SELECT` for the range after
/// `head`. A range is named by one number, `job_id * 16 + rank`, since a subquery gives only one.
pub(crate) fn ranges(next: &str) -> String {
    format!(
        "WITH RECURSIVE step (head) AS (
            SELECT CAST(0 AS BIGINT) UNION ALL
            SELECT (SELECT {next} LIMIT 1) FROM step WHERE head IS NOT NULL
        ), ranges AS (SELECT head FROM step WHERE head > 0)"
    )
}

/// For [`ranges`]: the next job and rank among `rows`, which is a table with a `WHERE`.
pub(crate) fn next_queue(rows: &str) -> String {
    format!(
        "job_id * 16 + rank FROM {rows}
        AND (job_id, rank) >= (head / 16, head % 16 + 1) ORDER BY job_id, rank"
    )
}

/// Together they give each queue that is not empty, with its next.
pub(crate) fn find_all() -> [Statement; 2] {
    let runs = format!("hostling_run WHERE {}", Status::Ready);
    let turns = "hostling_turn WHERE at IS NOT NULL".into();
    [(runs, 0), (turns, OF_PARTITIONS)].map(|(rows, offset)| {
        let code = format!("(head % 16 + {offset})");
        let (ranges, next) = (ranges(&next_queue(&rows)), next_of("head / 16", &code, "0"));
        sql(format!(
            "{ranges} SELECT head / 16, {code}, {next} FROM ranges"
        ))
    })
}

/// Gives each of the jobs with the time of its oldest ready run that is in no partition, and of the
/// oldest that is in one.
pub(crate) fn ready_since(jobs: impl IntoIterator<Item = i64>) -> Statement {
    let first = |status: Status| {
        format!(
            "min((SELECT scheduled_at FROM hostling_run WHERE {status} AND job_id = job.value
                AND rank BETWEEN code.value AND code.value ORDER BY rank, id LIMIT 1))"
        )
    };
    let select = sql(format!(
        "SELECT job.value, {}, {} FROM EACH $1 AS job CROSS JOIN EACH $2 AS code GROUP BY job.value",
        first(Status::Ready),
        first(Status::InPartition)
    ));
    (select.list(jobs)).list(0..=rank_code(Rank::Priority(Priority::LOWEST)))
}

/// Gives each of the queues and ranges, with its next run if it has one. For one with a limit, it
/// also counts the runs that other nodes have.
pub(crate) fn check(heads: &[Head], node: i64) -> Batch {
    let next = next_of("asked.job", "asked.code", "asked.first");
    let between = runs_between("asked.job", "asked.code", "asked.first", "asked.bound");
    let check = sql(format!(
        "SELECT job, code, first, bound,
            CASE WHEN bound = {OPEN} THEN {next} ELSE (SELECT id {between} LIMIT 1) END,
            CASE WHEN most IS NOT NULL THEN (SELECT count(*)
            FROM hostling_run WHERE {} AND node_id <> $1) END
        FROM {{rows}} AS asked",
        epoch::claimed_of("asked.job")
    ));
    rows(heads)
        .column("job", |head| head.queue.job)
        .column("code", |head| head.queue.code())
        .column("first", |head| head.range.start)
        .column("bound", |head| head.range.end)
        .column("most", |head| head.limit)
        .within(check.bind(node))
}

/// What a node asks of queues of runs of one rank.
pub(crate) struct ClaimRequest<'a> {
    pub(crate) terms: ClaimTerms,
    /// Each with a number of runs. Either all their ranges are open, or none is.
    pub(crate) heads: &'a [(Head, usize)],
    /// How much data the runs may have.
    pub(crate) bytes: usize,
}

impl ClaimRequest<'_> {
    /// Claims the runs, and gives what its terms [read](ClaimTerms::read).
    ///
    /// The jobs must be locked. The node has planned by what it knew, so this holds back whatever
    /// another process has made wrong since: by a pause, by its own claims, or by removing the node.
    pub(crate) fn statement(&self, dialect: &Dialect) -> Batch {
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
        let runs = match self.heads[0].0.range.end {
            OPEN => runs_from("wanted.job", "$2", "wanted.first"),
            _ => runs_between("wanted.job", "$2", "wanted.first", "wanted.bound"),
        };
        let chosen = (dialect.heads_of_queues.replace("{wanted}", &wanted))
            .replace("{head}", &runs)
            .replace("{most}", "$6");
        // Looking it up for each run would cost a tenth of the claim.
        let job = if self.heads.len() == 1 {
            "$7"
        } else {
            "job_id"
        };
        let take = sql(format!(
            "UPDATE hostling_run SET node_id = $3, state = $4, started_at = $5, epoch = {}
            WHERE {chosen} {}",
            epoch::of(job),
            claim::returning(dialect, "$2"),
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
