//! The summary of the change log: counts, and the ranges in which each queue may have runs. Listings and
//! new nodes start from the summary, so they count no runs and scan no dead rows.
//!
//! Each transaction adds its changes to the log, which takes no lock. Now and then a node moves the
//! counts into `hostling_total`, and the ranges into `hostling_queue`. A reader adds the log entries of
//! the transactions in `hostling_unread`. Transaction ids differ on another server, so there a reader
//! adds the whole log. That is also correct, since each count is in only one place and a repeated range
//! is harmless.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;

use foldhash::HashMap;
use jiff::Timestamp;

use super::epoch;
use super::queue::{self, Head, QueueId};
use super::span::Span;
use crate::scheduler::model::{ACTIVITY_MINUTES, Counts, Minute, Result};
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::change_log::{Count, LogPosition};
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::ranges::{OPEN, Ranges};
use crate::scheduler::store::db::statement::{Statement, insert, sql};

const UNFINISHED: i64 = Count::Unfinished as i64;

/// A condition on `hostling_change_log`: the entries that the summary does not yet include.
fn is_unread(tx: &Tx) -> String {
    let is_ours = format!("server = {}", tx.server().unwrap_or(0));
    let spans = format!(
        "(SELECT DISTINCT CASE WHEN {is_ours} THEN low ELSE 0 END AS low,
            CASE WHEN {is_ours} THEN high ELSE {OPEN} END AS high FROM hostling_unread)"
    );
    let log = ("hostling_change_log", "hostling_change_log.rowid");
    (tx.dialect()).rows_for_each(&spans, log, &Span::covers("tx"))
}

/// A subquery named `counts`. Summing `total` by `kind` and `subject` gives each current count.
fn counts(tx: &Tx) -> String {
    format!(
        "(SELECT * FROM hostling_total
        UNION ALL SELECT rank, job_id, runs FROM hostling_change_log WHERE {}) AS counts",
        is_unread(tx)
    )
}

/// A query for each `job` that has unfinished runs, with their number as `runs`. `which` is a condition
/// on `subject`, the job's id. Some of the jobs may have been removed.
pub(crate) fn busy_jobs(tx: &Tx, which: &str) -> String {
    format!(
        "SELECT subject AS job, CAST(sum(total) AS BIGINT) AS runs FROM {}
        WHERE kind = {UNFINISHED} AND {which} GROUP BY subject HAVING sum(total) > 0",
        counts(tx)
    )
}

/// A condition on `hostling_run`: the claimed runs of every job.
pub(crate) fn all_claimed(tx: &Tx) -> String {
    epoch::claimed_of_each(tx, &format!("({})", busy_jobs(tx, "true")))
}

pub(crate) fn minute_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60)
}

pub(crate) async fn activity(tx: &mut Tx) -> Result<Vec<Minute>> {
    let sums = [Count::Succeeded, Count::Failed, Count::Skipped].map(|count| {
        format!(
            "CAST(sum(CASE kind WHEN {} THEN total ELSE 0 END) AS BIGINT)",
            count as i64
        )
    });
    let select = sql(format!(
        "SELECT subject * 60000000, {} FROM {} WHERE kind < {UNFINISHED} AND subject > $1
        GROUP BY subject ORDER BY subject",
        sums.join(", "),
        counts(tx)
    ));
    let select = select.bind(minute_of(tx.now) - ACTIVITY_MINUTES);
    let minutes: Vec<(Timestamp, Counts)> = tx.all(select).await?;
    let minute = |(start, counts)| Minute { start, counts };
    Ok(minutes.into_iter().map(minute).collect())
}

/// A statement whose answer [`heads`] reads: the queue ranges of `jobs`, or of all jobs if `None`.
pub(crate) fn queues(tx: &Tx, jobs: Option<Vec<i64>>) -> Statement {
    let which = jobs.as_ref().map_or("job_id > 0", |_| "job_id IN $1");
    let select = sql(format!(
        "SELECT job_id, rank, first, bound FROM hostling_queue WHERE {which}
        UNION ALL SELECT job_id, rank, min(first), bound FROM hostling_change_log
        WHERE {} AND rank >= 0 AND {which} GROUP BY job_id, rank, bound",
        is_unread(tx)
    ));
    jobs.into_iter().fold(select, Statement::list)
}

pub(crate) fn heads(queues: Answer) -> Result<Vec<Head>> {
    let mut ranges = HashMap::<_, Ranges>::default();
    for (queue, first, bound) in queues.rows::<(QueueId, i64, i64)>()? {
        let range = if queue.is_of_suspects() {
            0..OPEN
        } else {
            first..bound
        };
        ranges.entry(queue).or_default().insert(range);
    }
    let heads = ranges
        .iter()
        .flat_map(|(&id, it)| Head::all_of(id, it, None));
    Ok(heads.collect())
}

/// Brings the summary up to date, and gives the position up to which the log may be deleted.
pub(crate) async fn update(tx: &mut Tx) -> Result<LogPosition> {
    let for_update = tx.dialect().for_update;
    let lock = format!("SELECT value FROM hostling_meta WHERE name = 'summary' {for_update}");
    tx.queue(sql(lock)).await?;
    let end = LogPosition::END.read_on(tx.dialect());
    let end = tx.queue(end).await?;
    // The jobs whose queues have gained runs, or may have lost some since their unfinished count changed.
    let touched = sql(format!(
        "SELECT DISTINCT job_id FROM hostling_change_log WHERE {}
            AND (rank >= 0 OR rank = {UNFINISHED}) AND job_id > 0",
        is_unread(tx)
    ));
    let touched = tx.all(touched).await?;
    let (end, _) = LogPosition::of(end, None)?;
    move_ranges(tx, touched).await?;
    // The last transaction's entries stay, since SQLite derives the next transaction's id from them.
    let last = end.last_ended();
    move_counts(tx, last).await?;

    let unread = Vec::from_iter(
        end.open()
            .map(|open| (open, open))
            .chain(once((last, OPEN))),
    );
    let server = tx.server().unwrap_or(0);
    let unread = insert("hostling_unread", &unread)
        .column("low", |it| it.0)
        .column("high", |it| it.1)
        .column("server", |_| server);
    tx.queue(sql("DELETE FROM hostling_unread")).await?;
    tx.queue_batch(unread.plain()).await.map(|_| end)
}

async fn move_ranges(tx: &mut Tx, jobs: Vec<i64>) -> Result {
    let found = queues(tx, Some(jobs.clone()));
    let found = tx.queue(found).await?;
    tx.run(sql("DELETE FROM hostling_queue WHERE job_id IN $1").list(jobs))
        .await?;
    let checked: Vec<queue::Checked> = tx
        .send_returning(queue::check(&heads(found)?, None))
        .await?;
    let left = checked
        .into_iter()
        .filter_map(|(queue, _, bound, next, _)| Some((queue, next?, bound)));
    let left = Vec::from_iter(left);
    let rows = insert("hostling_queue", &left)
        .column("job_id", |it| it.0.job)
        .column("rank", |it| it.0.code())
        .column("first", |it| it.1)
        .column("bound", |it| it.2);
    tx.queue_batch(rows.plain()).await.map(drop)
}

async fn move_counts(tx: &mut Tx, except: i64) -> Result {
    let take = sql(format!(
        "DELETE FROM hostling_change_log WHERE {} AND rank < 0 AND tx <> $1 RETURNING rank, job_id, runs",
        is_unread(tx)
    ));
    let mut changes = BTreeMap::<(i64, i64), i64>::new();
    for (subject, change) in tx.all::<(_, i64)>(take.bind(except)).await? {
        *changes.entry(subject).or_default() += change;
    }
    let changes = Vec::from_iter(changes.into_iter().filter(|&(_, change)| change != 0));
    let add = insert("hostling_total", &changes)
        .column("kind", |(of, _)| of.0)
        .column("subject", |(of, _)| of.1)
        .column("total", |(_, change)| *change)
        .ending("ON CONFLICT (kind, subject) DO UPDATE SET total = hostling_total.total + excluded.total");
    tx.queue_batch(add).await?;
    let idle = sql("DELETE FROM hostling_total WHERE kind = $1 AND subject IN $2 AND total = 0");
    let subjects = BTreeSet::from_iter(changes.iter().map(|(of, _)| of.1));
    tx.queue(idle.bind(UNFINISHED).list(subjects)).await?;
    let old = sql("DELETE FROM hostling_total WHERE kind IN $1 AND subject <= $2");
    let old = old.list(Count::Skipped as i64..UNFINISHED);
    let old = old.bind(minute_of(tx.now) - ACTIVITY_MINUTES);
    tx.queue(old).await.map(drop)
}
