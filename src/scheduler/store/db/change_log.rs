//! Rows of `hostling_change_log`: each transaction records what nodes must act on, and they read it
//! from there.
//!
//! A node reads the log by transaction id. So it misses nothing that commits late, and it never scans
//! dead rows, as a scan of the queue itself does while an old snapshot is open.

use std::collections::BTreeMap;
use std::iter::{once, repeat};
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::answer::Answer;
use super::dialect::SqlDialect;
use super::error::failure;
use super::ranges::{OPEN, Ranges};
use super::statement::{Batch, Statement, rows, sql};
use crate::scheduler::model::Result;

/// The log keeps entries for at least this long.
pub(crate) const LOG_LIFETIME: Duration = Duration::from_secs(30);

/// What an entry is about: a job and the code of one of its queues, or a subject and a `Count`. The
/// other entries have the job 0.
pub(crate) type Topic = (i64, i64);
const ANYTHING: Topic = (0, 0);
pub(crate) const DUE: Topic = (0, 1);
const FOLLOW_UP: Topic = (0, 2);

/// What the log counts. An entry stores this in place of a queue's code, which is never negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Count {
    /// A job's unfinished runs.
    Unfinished = -1,
    /// A minute's successful attempts. `Failed` likewise counts its failed attempts.
    Succeeded = -2,
    Failed = -3,
    /// A minute's skipped ticks.
    Skipped = -4,
}

/// Runs that have become ready.
#[derive(Clone, Debug, Default)]
pub(crate) struct Arrival {
    /// The runs' ids or, for partitions, the times of their turns.
    pub(crate) ranges: Ranges,
    pub(crate) runs: i64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct LogEntries(BTreeMap<Topic, Arrival>);

impl LogEntries {
    /// Jobs, triggers, pauses, cancellations or nodes have changed.
    pub(crate) fn anything(&mut self) {
        self.add(ANYTHING, 0..OPEN, 0);
    }

    /// A run or a trigger has been scheduled for `time`.
    pub(crate) fn due(&mut self, time: Timestamp) {
        self.add(DUE, time.as_microsecond()..OPEN, 0);
    }

    /// Dependencies to judge, or requests to apply, have been marked with that time.
    pub(crate) fn follow_up(&mut self, marked_at: Timestamp) {
        self.add(FOLLOW_UP, marked_at.as_microsecond()..OPEN, 0);
    }

    /// A run in that range of its queue has become ready.
    pub(crate) fn ready(&mut self, topic: Topic, range: Range<i64>) {
        self.add(topic, range, 1);
    }

    /// `subject` is the job or the minute.
    pub(crate) fn count(&mut self, count: Count, subject: i64, change: i64) {
        self.add((subject, count as i64), 0..OPEN, change);
    }

    /// The entries that a node has to act on: all but the counts.
    fn calls(&self) -> impl Iterator<Item = (Topic, &Arrival)> {
        let calls = self.0.iter().filter(|(topic, _)| topic.1 >= 0);
        calls.map(|(topic, it)| (*topic, it))
    }

    fn add(&mut self, topic: Topic, range: Range<i64>, runs: i64) {
        let arrival = self.0.entry(topic).or_default();
        arrival.ranges.insert(range);
        arrival.runs += runs;
    }

    /// The entries as table rows, one for each range. A topic's first row carries its count.
    fn rows(&self) -> impl Iterator<Item = (Topic, Range<i64>, i64)> {
        self.0.iter().flat_map(|(&topic, it)| {
            let ranges = it.ranges.iter().zip(once(it.runs).chain(repeat(0)));
            ranges.map(move |(range, runs)| (topic, range, runs))
        })
    }

    pub(crate) fn merge(&mut self, other: Self) {
        (other.rows()).for_each(|(topic, range, runs)| self.add(topic, range, runs));
    }

    /// Whether there is nothing for a node to act on. Counts are ignored.
    pub(crate) fn is_empty(&self) -> bool {
        self.calls().next().is_none()
    }

    pub(crate) fn has_anything(&self) -> bool {
        self.0.contains_key(&ANYTHING)
    }

    pub(crate) fn first_follow_up(&self) -> Option<Timestamp> {
        self.first_time(FOLLOW_UP)
    }

    pub(crate) fn first_due(&self) -> Option<Timestamp> {
        self.first_time(DUE)
    }

    fn first_time(&self, topic: Topic) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.0.get(&topic)?.ranges.first()?).ok()
    }

    pub(crate) fn arrivals(&self) -> impl Iterator<Item = (Topic, &Arrival)> {
        self.calls().filter(|(topic, _)| topic.0 > 0)
    }

    /// The first entry as a `NOTIFY` payload, which lets a node claim before it has read the log.
    pub(super) fn notify_payload(&self) -> Option<String> {
        let ((job, rank), Arrival { ranges, runs }) = self.calls().next()?;
        let Range { start, end } = ranges.iter().next()?;
        Some(format!("{job} {rank} {start} {runs} {end}"))
    }

    pub(super) fn of_notify_payload(payload: &str) -> Self {
        let numbers = Vec::from_iter(payload.split(' ').map_while(|it| it.parse().ok()));
        let mut log = Self::default();
        if let [job, rank, first, runs @ 0..=0xffff_ffff, bound] = numbers[..]
            && first < bound
        {
            log.add((job, rank), first..bound, runs);
        }
        log
    }

    /// The statement that adds these entries to the log.
    pub(super) fn insertion(&self, dialect: &SqlDialect) -> Batch {
        let items = Vec::from_iter(self.rows());
        let tx = dialect.transaction_id;
        let insert =
            format!("INSERT INTO hostling_change_log SELECT {tx}, item.* FROM {{rows}} AS item");
        let items = rows(&items)
            .column("job_id", |(topic, ..)| topic.0)
            .column("rank", |(topic, ..)| topic.1)
            .column("first", |(_, range, _)| range.start)
            .column("runs", |(.., runs)| *runs)
            .column("bound", |(_, range, _)| range.end);
        items.within(sql(insert))
    }
}

/// Statements that delete the entries of `transactions`, and any that were copied from a server with
/// higher transaction ids. Counts stay until they are moved into the summary.
pub(crate) fn deletions(dialect: &SqlDialect, transactions: Range<i64>) -> [Statement; 2] {
    let delete = |which| {
        sql(format!(
            "DELETE FROM hostling_change_log WHERE {which} AND rank >= 0"
        ))
    };
    let old = delete("tx >= $1 AND tx < $2".to_owned()).bind(transactions.start);
    [
        old.bind(transactions.end),
        delete(format!("tx >= {}", dialect.next_transaction)),
    ]
}

/// How far a node has read the log.
#[derive(Clone, Debug)]
pub(crate) struct LogPosition {
    /// No transaction with this id or a higher one had ended.
    next: i64,
    /// The transactions below `next` that had not ended either.
    open: Vec<i64>,
    /// The server that these ids belong to, and when the log was read.
    read: Option<(Option<i64>, Instant)>,
}

impl LogPosition {
    /// Reading from this position gives no entries, only the log's current end.
    pub(crate) const END: Self = Self {
        next: i64::MAX,
        open: Vec::new(),
        read: None,
    };

    /// Whether the log on `server` is sure to still have every entry after this position.
    pub(crate) fn is_current(&self, server: Option<i64>) -> bool {
        (self.read).is_some_and(|(own, at)| own == server && at.elapsed() < LOG_LIFETIME / 2)
    }

    /// The oldest transaction that had not ended. A reader at this position has seen all earlier ones.
    pub(crate) fn oldest_open(&self) -> i64 {
        self.open.iter().copied().min().unwrap_or(self.next)
    }

    pub(crate) fn last_ended(&self) -> i64 {
        self.next - 1
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = i64> {
        self.open.iter().copied()
    }

    /// Builds a statement with `select`, which is given a subquery for the entries after this position.
    /// The parameters `$1` and `$2` are already bound.
    pub(crate) fn unread(
        &self,
        dialect: &SqlDialect,
        select: impl FnOnce(&str) -> String,
    ) -> Statement {
        let unread = format!(
            "(SELECT * FROM hostling_change_log WHERE tx >= $1 AND tx < {}
            UNION ALL SELECT * FROM hostling_change_log WHERE tx IN $2) AS unread",
            dialect.next_transaction
        );
        sql(select(&unread)).bind(self.next).list(self.open())
    }

    pub(crate) fn read_on(&self, dialect: &SqlDialect) -> Statement {
        let (next, open) = (dialect.next_transaction, dialect.open_transactions);
        self.unread(dialect, |unread| {
            format!(
                "SELECT {next}, {open}, item.* FROM (SELECT 1) AS always LEFT JOIN (
                    SELECT job_id, rank, min(first), bound, CAST(sum(runs) AS BIGINT) FROM {unread}
                    WHERE rank >= 0 GROUP BY job_id, rank, bound
                ) AS item ON true"
            )
        })
    }

    /// Reads the answer to [`read_on`](Self::read_on): the new position, and the entries that were found.
    pub(crate) fn of(answer: Answer, server: Option<i64>) -> Result<(Self, LogEntries)> {
        let (mut position, mut log) = (Self::END, LogEntries::default());
        for (next, open, item) in answer.rows::<(i64, String, Option<(_, _, _, _)>)>()? {
            let open = serde_json::from_str(&open).map_err(failure)?;
            let read = Some((server, Instant::now()));
            position = Self { next, open, read };
            if let Some((topic, first, bound, runs)) = item {
                log.add(topic, first..bound, runs);
            }
        }
        Ok((position, log))
    }
}
