//! What the scheduler tells its listeners.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::attempt::Attempt;
use crate::host::listeners::EventStream;
use crate::scheduler::model::{JobData, JobKey, RunId, RunRecord};

/// Something that happened to a job in this process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The job.
    pub job: JobKey,
    /// The trigger, or `None` for a requested run.
    pub trigger: Option<String>,
    /// What happened.
    pub kind: EventKind,
    /// Set for [`EventKind::Failed`], if the job's code was called in this process.
    pub failure: Option<Arc<FailureDetails>>,
}

/// What an error reporter needs to know about a failed attempt, besides its record. Values are compared
/// by identity.
#[derive(Debug)]
#[non_exhaustive]
pub struct FailureDetails {
    /// What the job returned, with its causes and backtrace. A panic is an
    /// [`AttemptError`](crate::scheduler::AttemptError). After a timeout there may be none.
    pub error: Option<anyhow::Error>,
    /// The data of its trigger or request.
    pub data: JobData,
    /// The meta of its request.
    pub meta: JobData,
    /// The partition of its request.
    pub partition: Option<String>,
}

impl FailureDetails {
    pub(super) fn of(attempt: &Attempt, error: Option<anyhow::Error>) -> Self {
        Self {
            error,
            data: attempt.input.data.clone(),
            meta: attempt.input.meta.clone(),
            partition: attempt.run.partition().map(Into::into),
        }
    }
}

impl PartialEq for FailureDetails {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for FailureDetails {}

/// What happened to a job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A trigger was scheduled for its first tick, or a run was requested.
    Scheduled {
        /// When it is first due.
        at: Timestamp,
    },
    /// An attempt began.
    Started {
        /// The run.
        run: RunId,
        /// Counted from 1.
        attempt: u32,
        /// The tick, or the time that was requested.
        scheduled_at: Timestamp,
    },
    /// An attempt succeeded.
    Succeeded(RunRecord),
    /// An attempt failed, panicked or timed out.
    Failed {
        /// The attempt.
        record: RunRecord,
        /// The wait before the next attempt, if there is to be one.
        retry_in: Option<Duration>,
    },
    /// An attempt returned a [`Snooze`](crate::scheduler::Snooze).
    #[non_exhaustive]
    Snoozed {
        /// The attempt.
        record: RunRecord,
        /// The wait before the run starts again.
        wait: Duration,
    },
    /// An attempt was vetoed, interrupted, or cut off by shutdown.
    Stopped(RunRecord),
    /// A tick was skipped, because the trigger's previous run was unfinished.
    Skipped {
        /// The tick.
        tick: Timestamp,
    },
    /// Ticks were missed, and the job's misfire policy was applied.
    Misfired {
        /// The first missed tick.
        since: Timestamp,
    },
}

/// The scheduler's events in this process.
pub type Events = EventStream<Event>;
