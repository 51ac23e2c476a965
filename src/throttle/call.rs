//! The settings of a single call.

use std::num::NonZeroU64;
use std::time::Duration;

use tokio::time::Instant;

use super::priority::Priority;
use crate::clock::alarm::{Alarm, deadline, sleep_until};
use crate::clock::stopwatch::nanos;

/// One call's priority, weight and timeouts. The default is priority 5, weight 1 and no timeouts.
///
/// A bare [`Priority`] is accepted wherever a `Call` is.
///
/// ```
/// use hostling::throttle::{Call, Priority};
/// use std::time::Duration;
///
/// let bulk_upload = Call::new()
///     .priority(Priority::LOW)
///     .weight(5)
///     .run_timeout(Duration::from_secs(30));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Call {
    pub(crate) priority: Priority,
    pub(crate) weight: u32,
    pub(crate) wait_timeout: Option<Timeout>,
    pub(crate) run_timeout: Option<Timeout>,
}

/// Half the size of a `Duration`, even inside an `Option`, since every waiting future holds two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timeout(NonZeroU64);

impl Timeout {
    fn new(duration: Duration) -> Self {
        Self(NonZeroU64::MIN.saturating_add(nanos(duration)))
    }

    /// An alarm that fires when the timeout has passed, counted from now.
    pub(crate) fn start(self) -> Alarm {
        let duration = Duration::from_nanos(self.0.get() - 1);
        sleep_until(deadline(Instant::now(), duration))
    }
}

impl Call {
    /// An ordinary call.
    pub const fn new() -> Self {
        Self {
            priority: Priority::NORMAL,
            weight: 1,
            wait_timeout: None,
            run_timeout: None,
        }
    }

    /// Sets who goes first when several wait.
    pub const fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Sets how much the call counts against every limit but spacing. It may be 0.
    pub const fn weight(mut self, weight: u32) -> Self {
        self.weight = weight;
        self
    }

    /// Gives up if the call has not started after this long.
    pub fn wait_timeout(mut self, timeout: Duration) -> Self {
        self.wait_timeout = Some(Timeout::new(timeout));
        self
    }

    /// Drops the call's future this long after it starts. A bare permit has no future to drop, and
    /// is not affected.
    pub fn run_timeout(mut self, timeout: Duration) -> Self {
        self.run_timeout = Some(Timeout::new(timeout));
        self
    }
}

impl Default for Call {
    fn default() -> Self {
        Self::new()
    }
}

impl From<Priority> for Call {
    fn from(priority: Priority) -> Self {
        Self::new().priority(priority)
    }
}
