//! Where a run stands, and how it moves on.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::RunId;
use super::record::Outcome;
use crate::scheduler::model::trigger::settings::TriggerName;
use crate::throttle::priority::Priority;

/// Where a run stands.
///
/// ```text
/// Scheduled (until a time) --+
///                            +--> Ready --> Running --> Succeeded | Failed | Cancelled
/// Blocked (by other runs) ---+                 |
///                                              +--> Scheduled (retry, snooze), or Ready (cut off)
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RunState {
    /// It waits for a time: a delay, jitter, a retry or a snooze.
    Scheduled,
    /// It waits for other runs to end.
    Blocked,
    /// It starts as soon as pauses and limits allow.
    Ready,
    /// An attempt is under way.
    Running,
    /// Its last attempt returned `Ok`.
    Succeeded,
    /// It failed or timed out with no retry left, and is kept so that it can be retried.
    Failed,
    /// It was cancelled, interrupted or vetoed.
    Cancelled,
}

impl RunState {
    /// Whether it has succeeded, failed or been cancelled.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Scheduled => "scheduled",
            Self::Blocked => "blocked",
            Self::Ready => "ready",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        })
    }
}

pub(crate) type PartitionKey = Arc<String>;

/// All that the rules know of a run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Run {
    pub(crate) id: RunId,
    /// A run that a node has fetched is `Running` here, whether or not it has begun.
    pub(crate) state: RunState,
    pub(crate) priority: Priority,
    pub(crate) scheduled_at: Timestamp,
    pub(crate) attempt: u32,
    /// How many nodes have died during this attempt.
    pub(crate) crashes: u32,
    /// Whether its next attempt may start despite a pause.
    pub(crate) is_forced: bool,
    /// Whether an attempt has ended that may have called the job.
    pub(crate) has_begun: bool,
    pub(crate) partition: Option<PartitionKey>,
    /// Set if the run was cancelled while running, so that it is not run again.
    pub(crate) cancellation: Option<Cancellation>,
    /// `None` if it was requested.
    pub(crate) tick: Option<Tick>,
}

/// What a run knows of the trigger that made it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tick {
    pub(crate) trigger: TriggerName,
    pub(crate) recurs: bool,
    /// The store's id for the trigger, if its runs go one at a time. Those runs form a *series*.
    pub(crate) series: Option<u64>,
}

/// Who wants a run to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cancellation {
    Caller,
    NextTick,
}

/// When a run may start. In memory, a delay follows the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Due {
    After(Duration),
    At(Timestamp),
}

/// What a store has to do about a run that a rule has moved, besides keeping its new fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Offer it for admission.
    Queue,
    /// Make it ready at that time.
    Schedule(Due),
    /// Keep it until the runs that it comes after have ended.
    Block,
    /// Stop its attempt, wherever that is.
    Interrupt,
    /// Notify the run's waiters, and let the next run of its series start.
    End(Outcome),
    Delete,
}

impl Run {
    pub(crate) fn new(id: RunId, priority: Priority, scheduled_at: Timestamp) -> Self {
        Self {
            id,
            state: RunState::Ready,
            priority,
            scheduled_at,
            attempt: 1,
            crashes: 0,
            is_forced: false,
            has_begun: false,
            partition: None,
            cancellation: None,
            tick: None,
        }
    }

    pub(crate) fn trigger(&self) -> Option<&str> {
        Some(self.tick.as_ref()?.trigger.as_str())
    }

    pub(crate) fn partition(&self) -> Option<&str> {
        Some(self.partition.as_ref()?)
    }

    pub(crate) fn series(&self) -> Option<u64> {
        self.tick.as_ref()?.series
    }

    /// The priority that it is admitted by.
    pub(crate) fn urgency(&self) -> Priority {
        match self.is_forced {
            true => Priority::HIGHEST,
            false => self.priority,
        }
    }

    pub(crate) fn queue(&mut self) -> Effect {
        self.state = RunState::Ready;
        Effect::Queue
    }

    pub(crate) fn wait(&mut self, due: Due, now: Timestamp) -> Effect {
        match due {
            Due::After(Duration::ZERO) => self.queue(),
            Due::At(time) if time <= now => self.queue(),
            _ => {
                self.state = RunState::Scheduled;
                Effect::Schedule(due)
            }
        }
    }

    pub(crate) fn block(&mut self) -> Effect {
        self.state = RunState::Blocked;
        Effect::Block
    }

    pub(crate) fn end(&mut self, state: RunState, outcome: Outcome) -> Effect {
        self.state = state;
        Effect::End(outcome)
    }
}
