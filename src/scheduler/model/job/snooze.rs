//! How a job says that it is to be tried again later.

use std::time::Duration;

use crate::clock::readable::readable;

/// An error that a job returns to have the same run start again later, without using up a retry.
///
/// ```
/// use hostling::scheduler::{JobSpec, Snooze};
/// # async fn post() -> Option<std::time::Duration> { None }
///
/// let job = JobSpec::new("deliver", |_| async {
///     match post().await {
///         Some(retry_after) => Err(Snooze::new(retry_after).whole_partition().into()),
///         None => Ok(()),
///     }
/// });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("snoozed for {}", readable(*wait))]
#[must_use = "a snooze does nothing until the job returns it"]
pub struct Snooze {
    pub(crate) wait: Duration,
    pub(crate) holds_partition: bool,
}

impl Snooze {
    /// The run waits this long, and holds no slot under a limit meanwhile.
    pub fn new(wait: Duration) -> Self {
        Self {
            wait,
            holds_partition: false,
        }
    }

    /// No other run of its [partition](crate::scheduler::RunRequest::partition) starts meanwhile
    /// either, on any node.
    pub fn whole_partition(mut self) -> Self {
        self.holds_partition = true;
        self
    }
}
