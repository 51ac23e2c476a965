//! Queues: the ready runs of one job and rank, oldest first, or the turns of their partitions.
//!
//! A queue is scanned only in the ranges where it may have entries. Suspects (runs that several nodes
//! have died with) go newest first, since the newest is the likeliest cause of the crashes.

use std::ops::Range;

use jiff::Timestamp;

use self::QueueKind::{Runs, RunsInPartitions, Turns};
use super::epoch;
use super::run::{NOT_CLAIMED, Status, rank_code, rank_of_code};
use crate::scheduler::model::{Effect, Result, Run};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::request::time_of;
use crate::scheduler::store::db::change_log::LogEntries;
use crate::scheduler::store::db::ranges::{OPEN, Ranges};
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Batch, Statement, rows, sql};

/// What a queue holds. A queue's code is this value plus the code of its rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum QueueKind {
    /// Ready runs that are in no partition.
    Runs = 0,
    /// Partitions' turns. The ranges of such a queue are of times, not of run ids.
    Turns = 16,
    /// Ready runs in partitions. Listings use this, while a node finds the runs through their turns. In
    /// the log, an open range stands for new runs, ready or not, which an ordered partition must not
    /// miss.
    RunsInPartitions = 32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueId {
    pub(crate) job: i64,
    pub(crate) rank: Rank,
    pub(crate) kind: QueueKind,
}

impl QueueId {
    pub(crate) fn of_code(job: i64, code: i64) -> Option<Self> {
        let mut kinds = [Runs, Turns, RunsInPartitions].into_iter();
        Some(Self {
            job,
            rank: rank_of_code(code % 16)?,
            kind: kinds.find(|&kind| kind as i64 == code / 16 * 16)?,
        })
    }

    pub(super) fn code(self) -> i64 {
        rank_code(self.rank) + self.kind as i64
    }

    pub(crate) fn is_of_suspects(self) -> bool {
        (self.rank, self.kind) == (Rank::Suspect, Runs)
    }
}

impl FromRow for QueueId {
    fn from_row(row: &mut Row) -> Result<Self> {
        let job = row.get()?;
        row.coded("a queue", |code| Self::of_code(job, code))
    }
}

/// Adds to the change log what nodes need to know about a run that a rule has created or changed.
///
/// A new run gets an open range, so that a claim can also take later runs that the node has not yet read
/// of. After an older run, an open range would cover mostly dead rows. A new run in a partition is
/// logged even if it is not ready, since it may block later runs.
pub(crate) fn announce(
    log: &mut LogEntries,
    (job, run, effect): (i64, &Run, &Effect),
    is_new: bool,
    now: Timestamp,
) {
    let (id, rank) = (run.id.number() as i64, Rank::of(run));
    let ids = id..if is_new { OPEN } else { id + 1 };
    if run.partition.is_some() && (is_new || *effect == Effect::Queue) {
        log.ready(
            (job, rank_code(rank) + RunsInPartitions as i64),
            ids.clone(),
        );
    }
    match *effect {
        Effect::Queue if run.partition.is_some() => announce_turn(log, (job, rank), now),
        Effect::Queue => log.ready((job, rank_code(rank)), ids),
        Effect::Schedule(due) => log.due(time_of(due, now)),
        Effect::Interrupt => log.anything(),
        Effect::Block | Effect::End(_) | Effect::Delete => {}
    }
}

pub(super) fn announce_turn(log: &mut LogEntries, (job, rank): (i64, Rank), at: Timestamp) {
    log.ready(
        (job, rank_code(rank) + Turns as i64),
        at.as_microsecond()..OPEN,
    );
}

/// One range of a queue, to scan from its start.
#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) queue: QueueId,
    pub(crate) range: Range<i64>,
    /// Its job's concurrency limit.
    pub(crate) limit: Option<u32>,
}

impl Head {
    pub(crate) fn all_of(
        queue: QueueId,
        ranges: &Ranges,
        limit: Option<u32>,
    ) -> impl Iterator<Item = Self> {
        ranges.iter().map(move |range| Self {
            queue,
            range,
            limit,
        })
    }
}

/// A queue of runs, identified by SQL expressions. Each method gives the rest of a `SELECT`.
pub(super) struct RunQueue<'a> {
    pub(super) state: &'a str,
    pub(super) job: &'a str,
    pub(super) rank: &'a str,
}

impl RunQueue<'_> {
    fn of_any_rank(&self) -> String {
        let Self { state, job, .. } = self;
        format!("FROM hostling_run WHERE state = {state} AND {NOT_CLAIMED} AND job_id = {job}")
    }

    /// The rank is written as a range so that only the index `hostling_run_queue` fits.
    fn all(&self) -> String {
        let (runs, rank) = (self.of_any_rank(), self.rank);
        format!("{runs} AND rank BETWEEN {rank} AND {rank}")
    }

    pub(super) fn from(&self, first: &str) -> String {
        let (runs, rank) = (self.all(), self.rank);
        format!("{runs} AND (rank, id) >= ({rank}, {first}) ORDER BY rank, id")
    }

    /// For a range with an upper bound. The index scan stops at `bound` only if the rank is tested with
    /// `=`.
    pub(super) fn between(&self, first: &str, bound: &str) -> String {
        let (runs, rank) = (self.of_any_rank(), self.rank);
        format!("{runs} AND rank = {rank} AND id >= {first} AND id < {bound} ORDER BY id")
    }
}

/// SQL for the id of the next run in a range of a queue, or for the time of the next turn.
fn next_of(job: &str, code: &str, first: &str, bound: &str) -> String {
    let (ready, in_partition) = (Status::Ready as i64, Status::InPartition as i64);
    let (rank, turns) = (format!("{code} % 16"), Turns as i64);
    let runs = RunQueue {
        state: &format!("CASE WHEN {code} < 16 THEN {ready} ELSE {in_partition} END"),
        job,
        rank: &rank,
    };
    format!(
        "CASE WHEN {code} - {rank} = {turns} THEN (SELECT at FROM hostling_turn
            WHERE job_id = {job} AND rank = {rank} AND at >= {first} ORDER BY at LIMIT 1)
        WHEN {bound} < {OPEN} THEN (SELECT id {} LIMIT 1)
        WHEN {code} = {} THEN (SELECT id {} ORDER BY rank DESC, id DESC LIMIT 1)
        ELSE (SELECT id {} LIMIT 1) END",
        runs.between(first, bound),
        rank_code(Rank::Suspect),
        runs.all(),
        runs.from(first)
    )
}

/// A `WITH` clause for a skip scan. It defines the table `ranges`, with one row for each range of an
/// index, at the cost of one lookup each. `next` is the rest of a `SELECT` for the range after `head`.
/// The column `head` names a range by one number, `job_id * 16 + rank`, since a subquery gives only one
/// value.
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

/// Two statements that give every non-empty queue that nodes claim from, with its next run or turn. They
/// scan every dead row.
pub(crate) fn find_all() -> [Statement; 2] {
    let runs = format!("hostling_run WHERE {}", Status::Ready);
    let turns = "hostling_turn WHERE at IS NOT NULL".into();
    [(runs, Runs), (turns, Turns)].map(|(rows, kind)| {
        let code = format!("(head % 16 + {})", kind as i64);
        let next = next_of("head / 16", &code, "0", &OPEN.to_string());
        let ranges = ranges(&next_queue(&rows));
        sql(format!(
            "{ranges} SELECT head / 16, {code}, {next} FROM ranges"
        ))
    })
}

/// Builds a statement over `heads`, which it must call `asked`. `select` is given the SQL for a head's
/// next run or turn.
fn ask(heads: &[Head], select: impl FnOnce(&str) -> Statement) -> Batch {
    let next = next_of("asked.job", "asked.code", "asked.first", "asked.bound");
    rows(heads)
        .column("job", |head| head.queue.job)
        .column("code", |head| head.queue.code())
        .column("first", |head| head.range.start)
        .column("bound", |head| head.range.end)
        .column("most", |head| head.limit)
        .within(select(&next))
}

/// Gives each of the heads' jobs with the time of its oldest ready run, if it has one.
pub(crate) fn ready_since(mut heads: Vec<Head>) -> Batch {
    heads.retain(|head| head.queue.kind != Turns);
    ask(&heads, |next| {
        sql(format!(
            "SELECT job, min((SELECT scheduled_at FROM hostling_run WHERE id = next)) FROM (
                SELECT job, min({next}) AS next FROM {{rows}} AS asked GROUP BY job, code
            ) AS queues GROUP BY job"
        ))
    })
}

/// A queue, the start and end of one of its ranges, and the next run or turn in that range. If the job
/// has a concurrency limit, also how many of its runs other nodes have claimed.
pub(crate) type Checked = (QueueId, i64, i64, Option<i64>, Option<usize>);

/// Gives a [`Checked`] for each head. `node` is the caller, and is needed only for heads with a limit.
pub(crate) fn check(heads: &[Head], node: Option<i64>) -> Batch {
    ask(heads, |next| {
        let check = sql(format!(
            "SELECT job, code, first, bound, {next}, CASE WHEN most IS NOT NULL THEN
                (SELECT count(*) FROM hostling_run WHERE {} AND node_id <> $1) END
            FROM {{rows}} AS asked",
            epoch::claimed_of("asked.job")
        ));
        check.bind(node)
    })
}
