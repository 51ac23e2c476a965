//! When to try again: shared by service restarts, job retries and throttled calls.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How long to wait after each failure in a row.
///
/// The default doubles from 1 s up to 5 min, with jitter.
///
/// ```
/// use hostling::retry::Backoff;
/// use std::time::Duration;
///
/// let backoff = Backoff::exponential(Duration::from_secs(1), Duration::from_secs(5));
/// let waits = [1, 2, 3, 4].map(|failures| backoff.delay(failures).as_secs());
/// assert_eq!(waits, [1, 2, 4, 5]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Backoff {
    first: Duration,
    max: Duration,
    jitter: bool,
}

impl Backoff {
    /// Waits `first`, then twice as long each time, but never longer than `max`.
    pub const fn exponential(first: Duration, max: Duration) -> Self {
        Self {
            first,
            max,
            jitter: false,
        }
    }

    /// Always waits `delay`.
    pub const fn fixed(delay: Duration) -> Self {
        Self::exponential(delay, delay)
    }

    /// Shortens each wait at random by up to half, so that what failed together does not retry
    /// together.
    pub const fn jitter(mut self) -> Self {
        self.jitter = true;
        self
    }

    /// The wait after that many failures in a row, counted from 1.
    pub fn delay(&self, failures: u32) -> Duration {
        let doublings = failures.saturating_sub(1).min(u128::BITS - 1);
        let nanos = self.first.as_nanos().saturating_mul(1 << doublings);
        let full = Duration::from_nanos_u128(nanos.min(self.max.as_nanos()));
        if self.jitter {
            full - full.mul_f64(fastrand::f64() / 2.0)
        } else {
            full
        }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::exponential(Duration::from_secs(1), Duration::from_secs(300)).jitter()
    }
}

/// How often to try failed work again, and how long to wait first. The default never retries.
///
/// ```
/// use hostling::retry::{Backoff, Retry};
/// use std::time::Duration;
///
/// // At most four attempts, ten seconds apart.
/// let retry = Retry::times(3).backoff(Backoff::fixed(Duration::from_secs(10)));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Retry {
    times: u32,
    backoff: Backoff,
}

impl Retry {
    /// Up to that many attempts after the first, with the default [`Backoff`].
    pub fn times(times: u32) -> Self {
        Self {
            times,
            backoff: Backoff::default(),
        }
    }

    /// Sets the waits between attempts.
    pub const fn backoff(mut self, backoff: Backoff) -> Self {
        self.backoff = backoff;
        self
    }

    /// The wait after that attempt (counted from 1) failed, or `None` if it was the last.
    pub(crate) fn delay_after(&self, attempt: u32) -> Option<Duration> {
        (attempt <= self.times).then(|| self.backoff.delay(attempt))
    }
}
