//! A throttle's settings.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::LimitsError;
use super::overflow::{Overflow, QueueBound};
use super::rate::Rate;
use super::reservoir::Reservoir;
use super::window::Window;
use crate::clock::alarm::FOREVER;
use crate::clock::readable::readable;
use crate::clock::stopwatch::nanos;

/// What a throttle enforces, in any combination. The default limits nothing and drops nothing.
///
/// Limits can also be read from a configuration section. They are checked when they are read, and
/// when a throttle takes them.
///
/// ```
/// use hostling::throttle::{Limits, Rate};
///
/// let limits = Limits::new().max_concurrency(4).rate(Rate::per_minute(10).burst(5));
/// assert_eq!(limits.to_string(), "4 at once, 10 per 1m in bursts of 5");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
#[must_use]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_concurrency: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) spacing: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rate: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) window: Option<Window>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reservoir: Option<Reservoir>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) queue: Option<QueueBound>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unchecked {
    max_concurrency: Option<u32>,
    spacing: Option<Duration>,
    rate: Option<Rate>,
    window: Option<Window>,
    reservoir: Option<Reservoir>,
    queue: Option<QueueBound>,
}

impl TryFrom<Unchecked> for Limits {
    type Error = LimitsError;

    fn try_from(read: Unchecked) -> Result<Self, LimitsError> {
        let limits = Self {
            max_concurrency: read.max_concurrency,
            spacing: read.spacing,
            rate: read.rate,
            window: read.window,
            reservoir: read.reservoir,
            queue: read.queue,
        };
        limits.validate().map(|()| limits)
    }
}

impl Limits {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Caps the total weight of the calls running at once. `None` removes the cap.
    pub fn max_concurrency(mut self, max: impl Into<Option<u32>>) -> Self {
        self.max_concurrency = max.into();
        self
    }

    /// Sets the least time from one start to the next, whatever their weights. `None` removes it.
    pub fn spacing(mut self, gap: impl Into<Option<Duration>>) -> Self {
        self.spacing = gap.into();
        self
    }

    /// Sets a steady rate. `None` removes it.
    pub fn rate(mut self, rate: impl Into<Option<Rate>>) -> Self {
        self.rate = rate.into();
        self
    }

    /// Caps the weight that starts in any span of length `per`. A `count` of `None` removes the cap.
    pub fn window(mut self, count: impl Into<Option<u32>>, per: Duration) -> Self {
        self.window = count.into().map(|count| Window { count, per });
        self
    }

    /// Sets a quota. `None` removes it.
    pub fn reservoir(mut self, reservoir: impl Into<Option<Reservoir>>) -> Self {
        self.reservoir = reservoir.into();
        self
    }

    /// Bounds the number of waiting calls, which may be 0. A `max` of `None` removes the bound.
    ///
    /// A call that has passed a child and waits for the parent is in the parent's queue only.
    pub fn queue(mut self, max: impl Into<Option<usize>>, overflow: Overflow) -> Self {
        self.queue = max.into().map(|max| QueueBound { max, overflow });
        self
    }

    /// Checks that a throttle would accept these limits, and names the first setting it would not.
    pub(crate) fn validate(&self) -> Result<(), LimitsError> {
        if let Some(max) = self.max_concurrency {
            LimitsError::at_least_one("max_concurrency", max.into())?;
        }
        if let Some(rate) = self.rate {
            validate_rate(rate)?;
        }
        if let Some(window) = self.window {
            LimitsError::at_least_one("window.count", window.count.into())?;
            validate_period("window.per", window.per)?;
        }
        if let Some(refresh) = self.reservoir.and_then(|it| it.refresh) {
            LimitsError::at_least_one("reservoir.refresh.amount", refresh.amount.into())?;
            validate_period("reservoir.refresh.every", refresh.every)?;
        }
        if let Some(increase) = self.reservoir.and_then(|it| it.increase) {
            LimitsError::at_least_one("reservoir.increase.amount", increase.amount.into())?;
            validate_period("reservoir.increase.every", increase.every)?;
            LimitsError::at_least_one("reservoir.increase.max", increase.max.unwrap_or(1).into())?;
        }
        Ok(())
    }

    /// Whether a database can enforce these limits.
    pub(crate) fn has_only_concurrency_and_rate(&self) -> bool {
        *self == (Self::new().max_concurrency(self.max_concurrency)).rate(self.rate)
    }

    /// The greatest weight that could ever start. A reservoir sets none: it can be topped up.
    pub(super) fn max_weight(&self) -> u64 {
        let burst = self.rate.map(|rate| rate.bucket().burst);
        let window = self.window.map(|window| window.count.into());
        let caps = [self.max_concurrency.map(u64::from), burst, window];
        caps.into_iter().flatten().min().unwrap_or(u64::MAX)
    }

    /// Whether anything but the concurrency limit can make a call wait.
    pub(super) fn is_paced(&self) -> bool {
        self.spacing.is_some()
            || self.rate.is_some()
            || self.window.is_some()
            || self.reservoir.is_some()
    }
}

fn validate_rate(rate: Rate) -> Result<(), LimitsError> {
    LimitsError::at_least_one("rate.count", rate.count.into())?;
    validate_period("rate.per", rate.per)?;
    if u64::from(rate.count) > nanos(rate.per) {
        return Err(LimitsError::new("rate", "at most one a nanosecond"));
    }
    let bucket = rate.bucket();
    LimitsError::at_least_one("rate.burst", bucket.burst)?;
    if bucket.burst.saturating_mul(bucket.interval) > nanos(FOREVER) {
        let wanted = "at most what the rate earns in 100 years";
        return Err(LimitsError::new("rate.burst", wanted));
    }
    Ok(())
}

fn validate_period(setting: &'static str, period: Duration) -> Result<(), LimitsError> {
    if period.is_zero() || period > FOREVER {
        let wanted = "longer than zero and at most 100 years";
        return Err(LimitsError::new(setting, wanted));
    }
    Ok(())
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.max_concurrency.map(|max| format!("{max} at once")),
            self.spacing.map(|gap| format!("{} apart", readable(gap))),
            self.rate.map(|rate| rate.to_string()),
            (self.window).map(|Window { count, per }| format!("{count} in any {}", readable(per))),
            self.reservoir.map(|reservoir| reservoir.to_string()),
            (self.queue).map(|queue| format!("at most {} waiting", queue.max)),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        if parts.is_empty() {
            return f.pad("no limits");
        }
        f.pad(&parts.join(", "))
    }
}
