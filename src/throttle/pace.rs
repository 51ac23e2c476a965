//! The limits that depend on time: when the next start may be, and what a start uses up.

use std::sync::Arc;
use std::time::Duration;

use super::limits::Limits;
use super::rate::Bucket;
use super::window::WindowLog;
use crate::clock::stopwatch::{NEVER, nanos};

/// A backlog on a fast rate is served in batches of at most this much time's allowance, because a timer
/// wake-up costs far more than a start.
const LONGEST_BATCH: Duration = Duration::from_millis(8);

/// An upper estimate of how late tokio's timer usually fires.
const COARSE_LATENESS: Duration = Duration::from_millis(3);

/// Calls that have been let through but have not started, and so are not yet charged.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Promised {
    pub(super) calls: usize,
    weight: u64,
}

impl Promised {
    pub(super) fn add(&mut self, weight: u32) {
        self.calls += 1;
        self.weight += u64::from(weight);
    }

    pub(super) fn remove(&mut self, weight: u32) {
        self.calls -= 1;
        self.weight -= u64::from(weight);
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            weight: self.weight + other.weight,
        }
    }
}

#[derive(Debug)]
pub(super) struct Pace {
    limits: Arc<Limits>,
    /// The latest time given to `advance`.
    now: u64,
    paused_until: u64,
    last_start: Option<u64>,
    bucket: Option<Bucket>,
    bucket_full_at: u64,
    window: WindowLog,
    /// The reservoir's level at `now`.
    level: i64,
}

impl Pace {
    pub(super) fn new(limits: Arc<Limits>) -> Self {
        Self {
            now: 0,
            paused_until: 0,
            last_start: None,
            bucket: limits.rate.map(|rate| rate.bucket()),
            bucket_full_at: 0,
            window: WindowLog::default(),
            level: limits.reservoir.map_or(0, |it| it.initial.into()),
            limits,
        }
    }

    pub(super) fn limits(&self) -> &Arc<Limits> {
        &self.limits
    }

    pub(super) fn now(&self) -> u64 {
        self.now
    }

    #[inline]
    pub(super) fn advance(&mut self, now: u64) {
        let now = now.max(self.now);
        if let Some(reservoir) = &self.limits.reservoir {
            self.level = reservoir.refilled(self.level, self.now, now);
        }
        self.now = now;
    }

    /// What has been used up stays used up, unless the reservoir's initial level changes.
    pub(super) fn set_limits(&mut self, limits: Arc<Limits>) {
        let bucket = limits.rate.map(|rate| rate.bucket());
        self.bucket_full_at = match (self.bucket, bucket) {
            (Some(old), Some(new)) => new.take_over(old, self.bucket_full_at, self.now),
            _ => 0,
        };
        self.bucket = bucket;
        if limits.window.is_none() {
            self.window = WindowLog::default();
        }
        let initial = |limits: &Limits| limits.reservoir.map(|it| it.initial);
        if initial(&limits) != initial(&self.limits) {
            self.level = initial(&limits).map_or(0, i64::from);
        }
        self.limits = limits;
    }

    pub(super) fn pause_for(&mut self, pause: Duration) {
        self.paused_until = self.paused_until.max(self.now + nanos(pause));
    }

    pub(super) fn pause_left(&self) -> Option<Duration> {
        (self.paused_until > self.now).then(|| Duration::from_nanos(self.paused_until - self.now))
    }

    pub(super) fn reservoir(&self) -> Option<i64> {
        self.limits.reservoir.map(|_| self.level)
    }

    pub(super) fn adjust_reservoir(&mut self, change: i64) {
        self.level = self.level.saturating_add(change);
    }

    #[inline]
    pub(super) fn allows(&self, weight: u32, promised: Promised) -> bool {
        self.ready_at(weight, promised) <= self.now
    }

    /// No time before this lets `weight` start on top of what is promised. It is `NEVER` if
    /// something other than time must come first, such as the start of a promised call.
    #[inline]
    fn ready_at(&self, weight: u32, promised: Promised) -> u64 {
        let weight = promised.weight + u64::from(weight);
        let mut ready = self.paused_until;
        if let Some(gap) = self.limits.spacing.filter(|gap| !gap.is_zero()) {
            if promised.calls > 0 {
                return NEVER;
            }
            ready = ready.max(self.last_start.map_or(0, |last| last + nanos(gap)));
        }
        if let Some(bucket) = self.bucket {
            ready = ready.max(bucket.ready_at(self.bucket_full_at, weight));
        }
        if let Some(window) = self.limits.window {
            ready = ready.max(self.window.ready_at(window, weight));
        }
        if let Some(reservoir) = &self.limits.reservoir {
            ready = ready.max(reservoir.ready_at(self.level, weight, self.now));
        }
        ready
    }

    /// When to check the queue again, if `waiting` calls are in it and the first weighs `weight`.
    pub(super) fn wake_at(&self, weight: u32, promised: Promised, waiting: usize) -> u64 {
        let ready = self.ready_at(weight, promised);
        let Some(bucket) = self.bucket else {
            return ready;
        };
        ready.max(bucket.ready_at(self.bucket_full_at, batch(bucket, waiting)))
    }

    /// Whether `waiting` calls are served in batches with enough slack that a late timer loses no rate.
    pub(super) fn absorbs_lateness(&self, waiting: usize) -> bool {
        let can_catch_up = self.limits.spacing.is_none() && self.limits.window.is_none();
        self.bucket.filter(|_| can_catch_up).is_some_and(|bucket| {
            let batch = batch(bucket, waiting);
            batch > 1 && (bucket.burst - batch) * bucket.interval >= nanos(COARSE_LATENESS)
        })
    }

    /// Records a start at the present time.
    #[inline]
    pub(super) fn charge(&mut self, weight: u32) {
        self.last_start = Some(self.now);
        if let Some(bucket) = self.bucket {
            self.bucket_full_at = bucket.charge(self.bucket_full_at, weight.into(), self.now);
        }
        if let Some(window) = self.limits.window {
            self.window.charge(window, weight.into(), self.now);
        }
        if self.limits.reservoir.is_some() {
            self.level -= i64::from(weight);
        }
    }

    /// Whether earlier starts no longer hold anything back.
    pub(super) fn is_replenished(&self) -> bool {
        let limits = &self.limits;
        let spaced = (limits.spacing.zip(self.last_start)).map(|(gap, last)| last + nanos(gap));
        let window = (limits.window).map(|it| self.window.ready_at(it, it.count.into()));
        let times = [self.paused_until, self.bucket_full_at];
        (times.into_iter().chain(spaced).chain(window)).all(|at| at <= self.now)
            && (limits.reservoir).is_none_or(|it| it.is_replenished(self.level))
    }
}

/// How much allowance to save up before serving a queue of `waiting` calls.
fn batch(bucket: Bucket, waiting: usize) -> u64 {
    // A third of the burst is left as slack, so that a late timer loses none of the rate.
    let most = (nanos(LONGEST_BATCH) / bucket.interval).min(bucket.burst * 2 / 3);
    most.min(waiting as u64)
}
