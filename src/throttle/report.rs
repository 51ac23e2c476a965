//! What a throttle tells those who watch it.

use std::time::Duration;

use serde::Serialize;

use super::error::ThrottleError;
use super::limits::Limits;

/// A throttle at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Calls that have not started, those waiting for a parent included.
    pub waiting: usize,
    /// Calls that have started and not ended.
    pub running: usize,
    /// Calls started since the throttle was made.
    pub started: u64,
    /// Calls refused since the throttle was made: the queue was full, they were too heavy, or it
    /// was shut down.
    pub refused: u64,
    /// What is left in the reservoir, if there is one.
    pub reservoir: Option<i64>,
    /// What is left of a pause.
    #[serde(rename = "paused_seconds", with = "crate::clock::seconds::option")]
    pub paused_for: Option<Duration>,
    /// Whether new calls are refused because of a shutdown.
    pub stopped: bool,
    /// The limits in force.
    #[serde(serialize_with = "crate::clock::seconds::within")]
    pub limits: Limits,
}

/// Something that happened in a throttle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A call began to wait.
    Queued,
    /// A call started.
    Started,
    /// A call that had started ended, in whatever way.
    Finished,
    /// A waiting call left: it was dropped, timed out, or was refused by a parent.
    Abandoned,
    /// A call was refused, on arrival or while it waited.
    Refused(ThrottleError),
    /// A call reached its wait timeout or its run timeout.
    TimedOut(ThrottleError),
    /// An attempt failed, and another will follow.
    Retrying {
        /// The attempt that failed, counted from 1.
        attempt: u32,
    },
    /// A start emptied the reservoir.
    Depleted,
    /// The last call left.
    Idle,
}
