//! Rows of `hostling_run`.

use std::fmt;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::scheduler::model::{Cancellation, Effect, Result, Run, RunId, RunState, Tick};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::request::time_of;
use crate::scheduler::store::db::link::Link;
use crate::scheduler::store::db::news::News;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Statement, insert, sql};
use crate::throttle::priority::Priority;

/// Longer data goes in `hostling_data`.
pub(crate) const MAX_INLINE: usize = 512;

/// The column `state`. It displays as a condition that follows the index `hostling_run_queue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Scheduled,
    Blocked,
    Ready,
    /// A node has it, and has not said that it has begun.
    Fetched,
    Running,
    Failed,
    Succeeded,
    Cancelled,
}

/// Fetched or running.
pub(crate) const CLAIMED: &str = "state IN (3, 4) AND state < 6";
/// Ready, fetched or running.
pub(crate) const DUE: &str = "state IN (2, 3, 4) AND state < 6";
/// What no node and no retention would ever delete.
pub(crate) const UNCLAIMED_OR_FAILED: &str = "state IN (0, 1, 2, 5) AND state < 6";
/// In the index `hostling_run_ended`: what retention bounds.
pub(crate) const RETAINED: &str = "state >= 6";

impl Status {
    const ALL: [(Self, RunState); 8] = [
        (Self::Scheduled, RunState::Scheduled),
        (Self::Blocked, RunState::Blocked),
        (Self::Ready, RunState::Ready),
        (Self::Running, RunState::Running),
        (Self::Fetched, RunState::Running),
        (Self::Failed, RunState::Failed),
        (Self::Succeeded, RunState::Succeeded),
        (Self::Cancelled, RunState::Cancelled),
    ];

    pub(crate) fn of(state: RunState) -> Self {
        let found = Self::ALL.into_iter().find(|&(_, it)| it == state);
        found.expect("every state is listed").0
    }

    /// As the rules see it.
    pub(crate) fn state(self) -> RunState {
        let found = Self::ALL.into_iter().find(|&(it, _)| it == self);
        found.expect("every status is listed").1
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SQLite uses a partial index only for a statement that repeats its condition.
        match *self as i64 {
            code @ ..6 => write!(f, "state = {code} AND state < 6"),
            code => write!(f, "state = {code}"),
        }
    }
}

impl FromRow for Status {
    fn from_row(row: &mut Row) -> Result<Self> {
        let mut all = Self::ALL.into_iter().map(|(status, _)| status);
        row.coded("a state", |code| all.find(|&it| it as i64 == code))
    }
}

pub(crate) fn rank_code(rank: Rank) -> i64 {
    match rank {
        Rank::Forced => 0,
        Rank::Suspect => 1,
        Rank::Priority(priority) => i64::from(priority) + 2,
    }
}

pub(crate) fn rank_of_code(code: i64) -> Option<Rank> {
    match code {
        0 => Some(Rank::Forced),
        1 => Some(Rank::Suspect),
        _ => Priority::try_from(code.checked_sub(2)?)
            .ok()
            .map(Rank::Priority),
    }
}

impl FromRow for Rank {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.coded("a rank", rank_of_code)
    }
}

pub(super) fn cancellation_code(cancellation: Cancellation) -> i64 {
    match cancellation {
        Cancellation::Caller => 1,
        Cancellation::NextTick => 2,
    }
}

impl FromRow for Cancellation {
    fn from_row(row: &mut Row) -> Result<Self> {
        let mut all = [Self::Caller, Self::NextTick].into_iter();
        row.coded("a cancellation", |code| {
            all.find(|&it| cancellation_code(it) == code)
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct RunRow {
    pub(crate) run: Run,
    pub(crate) job: i64,
    pub(crate) claim: Option<Claim>,
    /// How many of its attempts have had rows in `hostling_attempt`, and their bytes.
    pub(crate) recorded: (u32, usize),
    /// The bytes of its data in `hostling_data`.
    pub(crate) size: usize,
}

/// A node's hold on a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(crate) node: i64,
    /// When the attempt began or, until the node says so, when it was claimed.
    pub(crate) since: Timestamp,
    pub(crate) has_begun: bool,
}

impl RunRow {
    pub(crate) const COLUMNS: &str = "id, state, rank, priority, scheduled_at, attempt, crashes,
        cancellation, trigger_name, recurs, series, job_id, node_id, started_at, recorded,
        recorded_size, size";

    pub(crate) fn id(&self) -> i64 {
        self.run.id.number() as i64
    }

    pub(crate) fn node(&self) -> Option<i64> {
        Some(self.claim?.node)
    }

    pub(super) fn status(&self) -> Status {
        match self.claim {
            Some(claim) if !claim.has_begun => Status::Fetched,
            _ => Status::of(self.run.state),
        }
    }
}

impl FromRow for RunRow {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (id, status, rank): (u64, Status, Rank) = row.get()?;
        let priority = row.coded("a priority", |level| level.try_into().ok())?;
        let (scheduled_at, attempt, crashes, cancellation): (_, _, Option<_>, _) = row.get()?;
        let (trigger, recurs, series): (Option<String>, Option<bool>, _) = row.get()?;
        let (job, node, since): (_, Option<i64>, Option<Timestamp>) = row.get()?;
        let (recorded, recorded_size, size): (Option<_>, Option<_>, Option<_>) = row.get()?;
        let run = Run {
            id: RunId::stored(id),
            state: status.state(),
            priority,
            scheduled_at,
            attempt,
            crashes: crashes.unwrap_or(0),
            is_forced: rank == Rank::Forced,
            cancellation,
            tick: trigger.map(|name| Tick {
                trigger: name.into(),
                recurs: recurs == Some(true),
                series,
            }),
        };
        Ok(Self {
            run,
            job,
            claim: node.zip(since).map(|(node, since)| Claim {
                node,
                since,
                has_begun: status == Status::Running,
            }),
            recorded: (recorded.unwrap_or(0), recorded_size.unwrap_or(0)),
            size: size.unwrap_or(0),
        })
    }
}

/// A statement that gives [`RunRow`]s.
pub(crate) fn select(condition: &str) -> Statement {
    let columns = RunRow::COLUMNS;
    sql(format!(
        "SELECT {columns} FROM hostling_run WHERE {condition}"
    ))
}

/// A run to insert.
pub(crate) struct NewRun {
    pub(crate) run: Run,
    pub(crate) job: i64,
    pub(crate) due_at: Option<Timestamp>,
    pub(crate) data: Option<String>,
}

/// The column `due_at` of a run that a rule has moved.
pub(crate) fn due_at(effect: &Effect, now: Timestamp) -> Option<Timestamp> {
    match *effect {
        Effect::Schedule(due) => Some(time_of(due, now)),
        _ => None,
    }
}

/// Adds what the nodes have to know of a run that a rule has moved.
pub(crate) fn announce(news: &mut News, job: i64, run: &Run, effect: &Effect, now: Timestamp) {
    match *effect {
        Effect::Queue => news.ready((job, rank_code(Rank::of(run))), run.id.number() as i64),
        Effect::Schedule(due) => news.due(time_of(due, now)),
        Effect::Interrupt => news.anything(),
        Effect::Block | Effect::End(_) | Effect::Delete => {}
    }
}

/// Makes those of the runs ready that wait for no time beyond now, and announces them.
pub(crate) async fn make_ready(tx: &mut Tx, ids: Vec<i64>, from: Status) -> Result {
    if !ids.is_empty() {
        // The sums keep the planner to the ids.
        let ready = sql("UPDATE hostling_run SET state = $1, due_at = NULL
            WHERE id IN $2 AND state + 0 = $3 AND coalesce(due_at + 0, $4) <= $4
            RETURNING job_id, rank, id");
        let ready = ready.bind(Status::Ready as i64).list(ids);
        let ready = ready.bind(from as i64).bind(tx.now);
        for (topic, id) in tx.all(ready).await? {
            tx.news.ready(topic, id);
        }
    }
    Ok(())
}

impl NewRun {
    fn large_data(&self) -> Option<&str> {
        self.data.as_deref().filter(|data| data.len() > MAX_INLINE)
    }
}

pub(crate) async fn add(link: &mut dyn Link, runs: &[NewRun]) -> Result {
    for runs in chunks(runs) {
        let large = Vec::from_iter(runs.iter().filter(|new| new.large_data().is_some()));
        let mut rows = insert("hostling_run", runs)
            .column("id", |new| new.run.id.number() as i64)
            .column("job_id", |new| new.job)
            .column("state", |new| Status::of(new.run.state) as i64)
            .column("rank", |new| rank_code(Rank::of(&new.run)))
            .column("priority", |new| i64::from(new.run.priority))
            .column("scheduled_at", |new| new.run.scheduled_at)
            .column("data", |new| {
                new.data.as_deref().filter(|it| it.len() <= MAX_INLINE)
            });
        let is_plain = |new: &NewRun| new.due_at.is_none() && new.run.tick.is_none();
        if !large.is_empty() || !runs.iter().all(is_plain) {
            rows = rows
                .column("due_at", |new| new.due_at)
                .column("trigger_name", |new| new.run.trigger())
                .column("recurs", |new| {
                    new.run.tick.as_ref().map(|tick| tick.recurs)
                })
                .column("series", |new| new.run.series().map(|id| id as i64))
                .column("size", |new| new.large_data().map(str::len));
        }
        link.send(rows.plain()).await?;
        let data = insert("hostling_data", &large)
            .column("run_id", |new| new.run.id.number() as i64)
            .column("data", |new| new.large_data());
        link.send(data.plain()).await?;
    }
    Ok(())
}

/// Pieces of about a megabyte, so that no statement is long in coming or too large to send.
fn chunks(runs: &[NewRun]) -> Vec<&[NewRun]> {
    let mut bytes = 0;
    let is_full = |run: &NewRun| {
        bytes += 100 + run.data.as_ref().map_or(0, String::len);
        let is_full = bytes >= 1 << 20;
        if is_full {
            bytes = 0;
        }
        is_full
    };
    runs.split_inclusive(is_full).collect()
}

/// The data of those runs that have theirs in `hostling_data`, read a few megabytes at a time.
pub(crate) async fn large_data(
    link: &mut dyn Link,
    mut large: Vec<&RunRow>,
) -> Result<HashMap<i64, String>> {
    large.retain(|row| row.size > 0);
    let mut bytes = 0;
    let is_full = |row: &&RunRow| {
        let before = bytes >> 22;
        bytes += row.size;
        bytes >> 22 > before
    };
    let mut data = HashMap::default();
    for rows in Vec::from_iter(large.split_inclusive(is_full)) {
        let select = select_large_data(rows.iter().copied());
        data.extend(link.all::<(i64, String)>(select).await?);
    }
    Ok(data)
}

pub(crate) fn select_large_data<'a>(rows: impl Iterator<Item = &'a RunRow>) -> Statement {
    let large = rows.filter(|row| row.size > 0).map(RunRow::id);
    sql("SELECT run_id, data FROM hostling_data WHERE run_id IN $1").list(large)
}
