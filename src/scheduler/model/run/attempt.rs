//! What became of one attempt at a run.

use std::time::Duration;

use jiff::Timestamp;

use super::record::{Outcome, RunRecord};
use super::state::Run;
use crate::clock::wall::later;
use crate::scheduler::model::data::saved::SavedChanges;
use crate::scheduler::model::job::key::JobKey;

/// Why a run's token fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// The host is shutting down, the run's built-in service is stopping, or the node has lost its
    /// lease.
    Shutdown,
    /// The job's timeout has passed.
    Timeout,
    /// It was cancelled or interrupted, or is being replaced by the next tick.
    Interrupt,
}

#[derive(Debug)]
#[cfg_attr(
    not(any(feature = "sqlite", feature = "postgres")),
    expect(dead_code, reason = "only a database outlives a node")
)]
pub(crate) enum AttemptResult {
    Ended(Ending),
    NotBegun,
    /// Its node died, so nobody knows how far it got.
    Lost,
}

impl AttemptResult {
    pub(crate) fn ending(&self) -> Option<&Ending> {
        match self {
            Self::Ended(ending) => Some(ending),
            _ => None,
        }
    }
}

/// How an attempt that began has ended. The outcome `Cancelled` means that it was cut off.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub(crate) outcome: Outcome,
    pub(crate) started_at: Timestamp,
    pub(crate) duration: Duration,
    /// The wait before the next attempt, if the job's policy allows one or it has snoozed.
    pub(crate) retry_in: Option<Duration>,
    /// Whether the run's whole partition waits that long.
    pub(crate) holds_partition: bool,
    pub(crate) saved: SavedChanges,
    /// As JSON. `None` stands for null.
    pub(crate) result: Option<Box<str>>,
    pub(crate) output: String,
}

impl Ending {
    /// An attempt that took no time and left nothing behind.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn bare(outcome: Outcome, started_at: Timestamp) -> Self {
        Self {
            outcome,
            started_at,
            duration: Duration::ZERO,
            retry_in: None,
            holds_partition: false,
            saved: SavedChanges::default(),
            result: None,
            output: String::new(),
        }
    }

    pub(crate) fn ended_at(&self) -> Timestamp {
        later(self.started_at, self.duration)
    }

    /// How long no run of its partition is to start.
    pub(crate) fn partition_hold(&self) -> Option<Duration> {
        self.retry_in.filter(|_| self.holds_partition)
    }

    pub(crate) fn record(&self, job: &JobKey, run: &Run) -> RunRecord {
        RunRecord {
            id: run.id,
            job: job.clone(),
            trigger: run.trigger().map(Into::into),
            attempt: run.attempt,
            scheduled_at: run.scheduled_at,
            started_at: self.started_at,
            duration: self.duration,
            outcome: self.outcome.clone(),
            output: self.output.clone(),
        }
    }
}
