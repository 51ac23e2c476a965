//! Time as the throttle's decisions see it: whole nanoseconds since some origin.

use std::time::Duration;

use crate::clock::alarm::FOREVER;

/// The time of something that waiting alone will not bring about.
pub(crate) const NEVER: u64 = u64::MAX;

/// Capped at a century, so that adding a few to any real time cannot overflow.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.min(FOREVER).as_nanos() as u64
}
