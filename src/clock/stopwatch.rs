//! Monotonic time as one number: whole nanoseconds since some origin.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::alarm::{FOREVER, deadline};

/// The time of something that waiting alone will not bring about.
pub(crate) const NEVER: u64 = u64::MAX;

/// Capped at a century, so that adding a few to any real time cannot overflow.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.min(FOREVER).as_nanos() as u64
}

/// Counts from when it was started, on tokio's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stopwatch(Instant);

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        nanos(self.0.elapsed())
    }

    /// When it shows `time`.
    pub(crate) fn instant(&self, time: u64) -> Instant {
        deadline(self.0, Duration::from_nanos(time))
    }

    /// What it shows, as if it had been started in 1970.
    pub(crate) fn timestamp(&self) -> Timestamp {
        (Timestamp::UNIX_EPOCH.checked_add(self.0.elapsed())).unwrap_or(Timestamp::MAX)
    }

    /// When its [`timestamp`](Self::timestamp) is `time`.
    pub(crate) fn instant_of(&self, time: Timestamp) -> Instant {
        deadline(self.0, time.as_duration().unsigned_abs())
    }
}
