//! Rows of `hostling_turn`: the queue in which a job's partitions wait. A *turn* is one row, which says
//! when a node should next try to claim from a partition.
//!
//! 1. Each ready run of a partition is covered by a row, whose start id for the run's rank is no higher
//!    than the run's id. Whatever makes a run ready adds such a row, with no lock.
//! 2. A node that claims from a partition first deletes the partition's rows, then reads its runs from
//!    their start ids. So any run that the node misses is covered by a row that it has not deleted.
//! 3. The node puts one row back if the partition has runs left, or has rate-limit state to keep. That row
//!    is due when the partition may next start a run, or later if a run has to end first.
//!
//! So a partition at its limit is seldom looked at, and an idle one has no row.
//!
//! A lookup of a partition's rows has a lower bound on `until`, to skip the dead rows that an old
//! snapshot keeps. A live row below the bound is one that the node has not yet read of in the log.
//! Skipping it is safe: its rate-limit charge and hold have expired, and it is taken later as a turn of
//! its own.

use std::collections::BTreeSet;
use std::hash::Hash;

use foldhash::HashMap;
use jiff::Timestamp;

use super::codec::{decode, encode};
use super::queue::announce_turn;
use super::run::{NOT_CLAIMED, rank_code, rank_of_code};
use crate::scheduler::model::{Effect, PartitionKey, Result, Run, RunId};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::partition::PartitionLoad;
use crate::scheduler::rules::partition_claim::PartitionPosition;
use crate::scheduler::store::db::change_log::LogEntries;
use crate::scheduler::store::db::connection::Connection;
use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Statement, insert, rows, sql};

#[derive(Debug)]
pub(crate) struct TurnRow {
    pub(crate) job: i64,
    pub(crate) key: PartitionKey,
    /// Its count of running runs is not stored here, but comes from `hostling_run`.
    pub(crate) position: PartitionPosition,
}

impl TurnRow {
    /// A turn at `at` for the run's partition, or `None` if the run has no partition.
    pub(crate) fn of(job: i64, run: &Run, at: Timestamp) -> Option<Self> {
        Some(Self {
            job,
            key: run.partition.clone()?,
            position: PartitionPosition::new(Rank::of(run), run.id, at),
        })
    }

    /// The turn to add after a rule's `effect`: only a run that is queued in a partition needs one.
    pub(crate) fn after(job: i64, run: &Run, effect: &Effect, now: Timestamp) -> Option<Self> {
        Self::of(job, run, now).filter(|_| *effect == Effect::Queue)
    }

    /// The code of each rank, with the id from which to scan for the partition's ready runs in that rank.
    pub(crate) fn starts(&self) -> impl Iterator<Item = (i64, u64)> {
        let starts = self.position.starts.iter();
        starts.map(|(&rank, id)| (rank_code(rank), id.number()))
    }

    pub(crate) fn announce(&self, log: &mut LogEntries) {
        announce_turn(log, (self.job, self.position.rank), self.position.at);
    }
}

/// Merges the turns that have the same partition and `kind`, and gives them in order of time.
pub(crate) fn merge<K: Eq + Hash>(
    mut turns: Vec<TurnRow>,
    kind: impl Fn(&PartitionPosition) -> K,
) -> Vec<TurnRow> {
    turns.sort_by_key(|turn| turn.position.at);
    let (mut merged, mut indexes) = (Vec::<TurnRow>::new(), HashMap::default());
    for turn in turns {
        let key = (turn.job, turn.key.clone(), kind(&turn.position));
        let index = *indexes.entry(key).or_insert(merged.len());
        match merged.get_mut(index) {
            Some(first) => first.position.merge(turn.position),
            None => merged.push(turn),
        }
    }
    merged
}

impl FromRow for TurnRow {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (job, key, starts): (_, String, String) = row.get()?;
        let anywhere = |_| Vec::from_iter((0..16).map(|rank| (rank, 0)));
        let starts: Vec<(i64, u64)> = decode(&starts).unwrap_or_else(anywhere);
        let start = |(rank, id)| Some((rank_of_code(rank)?, RunId::stored(id)));
        let position = PartitionPosition {
            rank: row.get()?,
            starts: starts.into_iter().filter_map(start).collect(),
            at: row.get()?,
            waiting_since: row.get()?,
            load: row.get()?,
        };
        let key = key.into();
        Ok(Self { job, key, position })
    }
}

/// From `full_at` and `held_until`.
impl FromRow for PartitionLoad {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            running: 0,
            full_at: row.get::<Option<_>>()?.unwrap_or(0),
            held_until: row.get::<Option<_>>()?.unwrap_or(0),
        })
    }
}

/// The rest of a `SELECT` for a partition's unclaimed runs, in id order from `first`. The job is written
/// as a range so that only the index `hostling_run_partition` fits.
pub(crate) fn runs_in_order(job: &str, key: &str, first: &str) -> String {
    format!(
        "FROM hostling_run WHERE partition_key = {key} AND {NOT_CLAIMED}
            AND job_id BETWEEN {job} AND {job} AND (job_id, id) >= ({job}, {first}) ORDER BY job_id, id"
    )
}

/// Queues the statement that adds the rows. A partition gets one for each rank and time.
pub(crate) async fn add(connection: &mut dyn Connection, turns: Vec<TurnRow>) -> Result {
    let until = |it: &PartitionPosition| it.load.matters_until(it.at).unwrap_or(it.at);
    for turns in merge(turns, |it| (it.rank, it.at)).chunks(20_000) {
        let rows = insert("hostling_turn", turns)
            .column("job_id", |turn| turn.job)
            .column("rank", |turn| rank_code(turn.position.rank))
            .column("starts", |turn| encode(&Vec::from_iter(turn.starts())))
            .column("at", |turn| turn.position.at)
            .column("until", |turn| until(&turn.position))
            .column("waiting_since", |turn| turn.position.waiting_since)
            .column("full_at", |turn| turn.position.load.full_at)
            .column("held_until", |turn| turn.position.load.held_until)
            .column("partition_key", |turn| turn.key.as_str());
        connection.queue_batch(rows.plain()).await?;
    }
    Ok(())
}

/// Deletes and gives the rows of the partitions that have the first `count` turns from `first` to `now`.
/// The job must have no known turn before `earliest`, in any rank.
pub(crate) fn take(
    dialect: &SqlDialect,
    (job, rank): (i64, Rank),
    (first, now): (i64, Timestamp),
    earliest: i64,
    count: usize,
) -> Statement {
    let due = "SELECT partition_key FROM hostling_turn
        WHERE job_id = $1 AND rank = $2 AND at >= $3 AND at <= $4 ORDER BY at LIMIT $5";
    let take = sql(format!(
        "DELETE FROM hostling_turn WHERE job_id = $1 AND until >= $6 AND partition_key {}
        RETURNING job_id, partition_key, starts, rank, at, waiting_since, full_at, held_until",
        dialect.in_query.replace("{query}", due)
    ));
    (take.bind(job).bind(rank_code(rank)).bind(first).bind(now))
        .bind(count)
        .bind(earliest)
}

/// A change that relaxes a partition's rate limit or hold.
pub(super) enum LimitRelease {
    /// Gives back this many nanoseconds of the rate-limit charge.
    Refund(u64),
    EndHold,
}

pub(super) async fn release(
    tx: &mut Tx,
    (job, key): &(i64, PartitionKey),
    release: &LimitRelease,
) -> Result {
    let (change, amount) = match *release {
        LimitRelease::Refund(nanos) => ("full_at = full_at - $3 WHERE full_at >= $3", nanos),
        LimitRelease::EndHold => ("held_until = $3 WHERE held_until > $3", 0),
    };
    let update = sql(format!(
        "UPDATE hostling_turn SET {change} AND job_id = $1 AND partition_key = $2 AND until >= $4"
    ));
    let update = update.bind(*job).bind(key.as_str()).bind(amount);
    let update = update.bind(tx.now);
    tx.queue(update).await.map(drop)
}

/// Brings the turn forward to now, for each of the partitions that is waiting for one of its runs.
pub(super) async fn wake(tx: &mut Tx, partitions: BTreeSet<(i64, PartitionKey)>) -> Result {
    let partitions = Vec::from_iter(partitions);
    let waiting = "partition_key = wanted.key AND job_id = wanted.job AND until > $1
        AND waiting_since IS NOT NULL";
    let wake = waking(&tx.dialect().rows_for_each(
        "{rows}",
        ("hostling_turn", "hostling_turn.rowid"),
        waiting,
    ));
    let wanted = rows(&partitions)
        .column("job", |(job, _)| *job)
        .column("key", |(_, key)| key.as_str());
    let wake = wanted.within(wake.bind(tx.now));
    let woken = tx.queue_batch(wake).await?;
    if !partitions.is_empty() {
        tx.flush().await?;
    }
    (woken.rows()?.into_iter()).for_each(|queue| announce_turn(&mut tx.log, queue, tx.now));
    Ok(())
}

/// Brings every later turn of the jobs forward to now, since their limits may have changed.
pub(crate) async fn wake_all(tx: &mut Tx, jobs: Vec<i64>) -> Result {
    if !jobs.is_empty() {
        let wake = waking("job_id IN $2 AND at > $1").bind(tx.now);
        let woken = tx.all(wake.list(jobs)).await?;
        (woken.into_iter()).for_each(|queue| announce_turn(&mut tx.log, queue, tx.now));
    }
    Ok(())
}

fn waking(condition: &str) -> Statement {
    sql(format!(
        "UPDATE hostling_turn SET at = $1, waiting_since = NULL WHERE {condition} RETURNING job_id, rank"
    ))
}
