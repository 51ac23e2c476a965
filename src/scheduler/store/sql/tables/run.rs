//! Rows of `hostling_run`.

use std::fmt;

use jiff::Timestamp;

use crate::scheduler::model::{
    Cancellation, Effect, PartitionKey, Result, Run, RunId, RunState, Tick,
};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::request::time_of;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::throttle::priority::Priority;

/// Longer data goes in `hostling_data`.
pub(crate) const MAX_INLINE: usize = 512;

/// The column `state`. An unclaimed status displays as an SQL condition that uses the index
/// `hostling_run_queue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    Scheduled,
    Blocked,
    Ready,
    /// Claimed by a node, which has not yet reported that the attempt has begun.
    Fetched,
    Running,
    Failed,
    /// Ready, and found through its partition's turn.
    InPartition,
}

/// Fetched or running.
pub(crate) const CLAIMED: &str = "state IN (3, 4)";
/// Not claimed, spelt exactly as in the partial indexes that leave out claimed runs.
pub(crate) const NOT_CLAIMED: &str = "state NOT IN (3, 4)";
/// Ready in a partition, spelt so that only the index `hostling_run_turn` matches.
pub(crate) const IN_TURN: &str = "state + 0 = 6";
/// Ready, fetched or running.
pub(crate) const DUE: &str = "state IN (2, 3, 4, 6)";
/// Every unclaimed state. Removing a job must delete these runs, since no node would end them.
pub(crate) const UNCLAIMED: &str = "state IN (0, 1, 2, 5, 6) AND state NOT IN (3, 4)";

impl Status {
    const ALL: [(Self, RunState); 7] = [
        (Self::Scheduled, RunState::Scheduled),
        (Self::Blocked, RunState::Blocked),
        (Self::Ready, RunState::Ready),
        (Self::InPartition, RunState::Ready),
        (Self::Running, RunState::Running),
        (Self::Fetched, RunState::Running),
        (Self::Failed, RunState::Failed),
    ];

    /// The statuses in the index `hostling_run_queue`.
    pub(crate) const UNCLAIMED: [Self; 5] = [
        Self::Scheduled,
        Self::Blocked,
        Self::Ready,
        Self::Failed,
        Self::InPartition,
    ];

    pub(crate) fn of(run: &Run) -> Self {
        match run.state {
            RunState::Ready if run.partition.is_some() => Self::InPartition,
            state => {
                let found = Self::ALL.into_iter().find(|&(_, it)| it == state);
                found.expect("it is still in the table").0
            }
        }
    }

    /// The state that the rules use for this status.
    pub(crate) fn state(self) -> RunState {
        let found = Self::ALL.into_iter().find(|&(it, _)| it == self);
        found.expect("every status is listed").1
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SQLite uses a partial index only for a statement that repeats its condition.
        write!(f, "state = {} AND {NOT_CLAIMED}", *self as i64)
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
    /// How many of the run's attempts have been written to `hostling_attempt`, and their size in bytes.
    pub(crate) recorded: (u32, usize),
    /// The bytes of its data.
    pub(crate) size: usize,
    /// Whether it has rows in `hostling_dependency`.
    pub(crate) follows: bool,
}

/// A node's claim on a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(crate) node: i64,
    /// When the attempt began or, until the node reports that, when the run was claimed.
    pub(crate) since: Timestamp,
    pub(crate) has_begun: bool,
}

impl RunRow {
    pub(crate) const COLUMNS: &str = "id, state, rank, priority, scheduled_at, attempt, crashes,
        cancellation, trigger_name, recurs, series, job_id, node_id, started_at, recorded,
        recorded_size, size, begun, follows, partition_key";

    pub(crate) fn id(&self) -> i64 {
        self.run.id.number() as i64
    }

    pub(crate) fn node(&self) -> Option<i64> {
        Some(self.claim?.node)
    }

    pub(super) fn status(&self) -> Status {
        match self.claim {
            Some(claim) if !claim.has_begun => Status::Fetched,
            _ => Status::of(&self.run),
        }
    }

    /// Whether its data is in `hostling_data`.
    pub(crate) fn is_large(&self) -> bool {
        self.size > MAX_INLINE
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
        let (begun, follows, partition): (Option<_>, Option<_>, Option<String>) = row.get()?;
        let run = Run {
            id: RunId::stored(id),
            state: status.state(),
            priority,
            scheduled_at,
            attempt,
            crashes: crashes.unwrap_or(0),
            is_forced: rank == Rank::Forced,
            has_begun: begun == Some(true),
            partition: partition.map(PartitionKey::new),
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
            follows: follows == Some(true),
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

/// What counting needs of a claimed run. A busy node has thousands, so whole rows would be slow to read.
pub(crate) struct ClaimSummary {
    pub(crate) run: i64,
    pub(crate) job: i64,
    pub(crate) node: i64,
    pub(crate) status: Status,
}

impl FromRow for ClaimSummary {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            run: row.get()?,
            job: row.get()?,
            node: row.get()?,
            status: row.get()?,
        })
    }
}

/// A statement that gives a [`ClaimSummary`] for each run. The condition must hold only for claimed runs.
pub(crate) fn select_claims(condition: &str) -> Statement {
    sql(format!(
        "SELECT id, job_id, node_id, state FROM hostling_run WHERE {condition}"
    ))
}

/// The value of the column `due_at` after a rule's `effect`.
pub(crate) fn due_at(effect: &Effect, now: Timestamp) -> Option<Timestamp> {
    match *effect {
        Effect::Schedule(due) => Some(time_of(due, now)),
        _ => None,
    }
}

pub(crate) fn select_large_data<'a>(rows: impl Iterator<Item = &'a RunRow>) -> Statement {
    let large = rows.filter(|row| row.is_large()).map(RunRow::id);
    sql("SELECT run_id, data FROM hostling_data WHERE run_id IN $1").list(large)
}
