//! A steady rate with a burst, and its arithmetic.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::readable::readable;
use crate::clock::stopwatch::{NEVER, nanos};

/// The default burst covers this much lateness, so that a fast rate is reached on a coarse timer.
const DEFAULT_BURST_SPAN: Duration = Duration::from_millis(10);

/// A steady rate. In any span of time, at most the burst plus the rate's share of that span starts.
///
/// The burst is 1 unless set, or 10 ms of the rate if that is more: 50 at 5,000 a second.
///
/// ```
/// use hostling::throttle::Rate;
///
/// // Twenty at once after a quiet spell, then one every 600 ms.
/// let rate = Rate::per_minute(100).burst(20);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    pub(crate) count: u32,
    pub(crate) per: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    burst: Option<u32>,
}

impl Rate {
    /// `count` units of weight in each `per`, evenly spread.
    pub const fn new(count: u32, per: Duration) -> Self {
        Self {
            count,
            per,
            burst: None,
        }
    }

    /// `count` a second.
    pub const fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` a minute.
    pub const fn per_minute(count: u32) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// Sets how much unused allowance is saved up. No call may weigh more than this.
    #[must_use]
    pub const fn burst(mut self, burst: u32) -> Self {
        self.burst = Some(burst);
        self
    }

    /// Meaningful only for a rate that `Limits::validate` accepts.
    pub(crate) fn bucket(&self) -> Bucket {
        // Rounded up, so that rounding never exceeds the rate.
        let interval = nanos(self.per).div_ceil(self.count.max(1).into()).max(1);
        let default_burst = (nanos(DEFAULT_BURST_SPAN) / interval).max(1);
        let burst = self.burst.map_or(default_burst, u64::from);
        Bucket { interval, burst }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} per {}", self.count, readable(self.per))?;
        match self.bucket().burst {
            1 => Ok(()),
            burst => write!(f, " in bursts of {burst}"),
        }
    }
}

/// The arithmetic of a [`Rate`], in nanoseconds since any origin, the Unix epoch included.
///
/// The whole state is one number that the caller keeps: `full_at`, the time at which the burst
/// will have been saved up again. It starts at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bucket {
    /// The time in which one unit of weight is refilled.
    pub(crate) interval: u64,
    pub(crate) burst: u64,
}

impl Bucket {
    /// The first time at which `weight` may start; `NEVER` if it is more than the burst.
    #[inline]
    pub(crate) fn ready_at(self, full_at: u64, weight: u64) -> u64 {
        match self.burst.checked_sub(weight) {
            Some(spare) => full_at.saturating_sub(spare * self.interval),
            None => NEVER,
        }
    }

    /// The new `full_at` after `weight` starts at `now`.
    #[inline]
    pub(crate) fn charge(self, full_at: u64, weight: u64, now: u64) -> u64 {
        full_at.max(now) + weight * self.interval
    }

    /// The `full_at` that leaves this bucket missing as much allowance as `old` is, so that a change of
    /// rate hands out no fresh burst.
    pub(crate) fn take_over(self, old: Self, full_at: u64, now: u64) -> u64 {
        let owed = u128::from(full_at.saturating_sub(now)) * u128::from(self.interval);
        let owed = owed.div_ceil(old.interval.into());
        now + owed.min((self.burst * self.interval).into()) as u64
    }
}
