//! A stock of allowance that starts use up, and its refills.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::readable::readable;
use crate::clock::stopwatch::{NEVER, nanos};

/// A quota. Each start takes its weight out for good, and calls wait while too little is left.
///
/// Refills count from the throttle's creation. See also
/// [`Throttle::adjust_reservoir`](super::Throttle::adjust_reservoir).
///
/// ```
/// use hostling::throttle::Reservoir;
/// use std::time::Duration;
///
/// let hourly_quota = Reservoir::new(1000).refresh(1000, Duration::from_secs(3600));
/// let two_a_second_up_to_forty = Reservoir::new(40).increase(2, Duration::from_secs(1), 40);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reservoir {
    pub(super) initial: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) refresh: Option<Refresh>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) increase: Option<Increase>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Refresh {
    pub(super) amount: u32,
    pub(super) every: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Increase {
    pub(super) amount: u32,
    pub(super) every: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) max: Option<u32>,
}

impl Reservoir {
    /// Holds `initial` at first, and is never refilled.
    pub const fn new(initial: u32) -> Self {
        Self {
            initial,
            refresh: None,
            increase: None,
        }
    }

    /// Sets the level to `amount` once in `every`, whatever was left.
    #[must_use]
    pub const fn refresh(mut self, amount: u32, every: Duration) -> Self {
        self.refresh = Some(Refresh { amount, every });
        self
    }

    /// Adds `amount` once in `every`, but not beyond `max`, which may be `None`.
    #[must_use]
    pub fn increase(mut self, amount: u32, every: Duration, max: impl Into<Option<u32>>) -> Self {
        let max = max.into();
        self.increase = Some(Increase { amount, every, max });
        self
    }

    /// The level at `now`, given the level at `then`.
    pub(super) fn refilled(&self, mut level: i64, mut then: u64, now: u64) -> i64 {
        if let Some(refresh) = self.refresh {
            let latest = now - now % nanos(refresh.every);
            if latest > then {
                // An increase that falls on the same instant comes after the refresh.
                (level, then) = (refresh.amount.into(), latest - 1);
            }
        }
        if let Some(increase) = self.increase {
            let every = nanos(increase.every);
            let gain = (now / every - then / every).saturating_mul(increase.amount.into());
            let raised = level.saturating_add_unsigned(gain);
            level = level.max(raised.min(increase.ceiling()));
        }
        level
    }

    /// The first time at which a reservoir with that level at `now` may hold `weight`.
    pub(super) fn ready_at(&self, level: i64, weight: u64, now: u64) -> u64 {
        let wanted = i64::try_from(weight).unwrap_or(i64::MAX);
        if wanted <= level {
            return 0;
        }
        let tick = |every, ahead: u64| {
            let every = nanos(every);
            (now / every).saturating_add(ahead).saturating_mul(every)
        };
        let increase = self.increase.filter(|it| wanted <= it.ceiling());
        let by_increase = increase.map_or(NEVER, |it| {
            tick(it.every, wanted.abs_diff(level).div_ceil(it.amount.into()))
        });
        let refresh = (self.refresh).filter(|it| wanted <= it.amount.into() || increase.is_some());
        by_increase.min(refresh.map_or(NEVER, |it| tick(it.every, 1)))
    }

    /// Whether that level is what a new reservoir holds, or as near as refills will bring it.
    pub(super) fn is_replenished(&self, level: i64) -> bool {
        let refreshed = self.refresh.map(|it| i64::from(it.amount));
        let reachable = refreshed.max(self.increase.map(Increase::ceiling));
        level >= reachable.unwrap_or(i64::MAX).min(self.initial.into())
    }
}

impl Increase {
    fn ceiling(self) -> i64 {
        self.max.map_or(i64::MAX, i64::from)
    }
}

impl fmt::Display for Reservoir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a reservoir of {}", self.initial)?;
        if let Some(Refresh { amount, every }) = self.refresh {
            write!(f, " reset to {amount} every {}", readable(every))?;
        }
        if let Some(Increase { amount, every, max }) = self.increase {
            write!(f, " gaining {amount} every {}", readable(every))?;
            if let Some(max) = max {
                write!(f, " up to {max}")?;
            }
        }
        Ok(())
    }
}
