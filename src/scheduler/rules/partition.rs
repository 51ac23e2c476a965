//! When a partition may start its next run.
//!
//! Times are in nanoseconds where a throttle's arithmetic needs that, on whichever clock the store
//! passes in.

use std::time::Duration;

use jiff::Timestamp;

use crate::clock::stopwatch::nanos;
use crate::scheduler::model::JobSettings;
use crate::throttle::limits::Limits;
use crate::throttle::rate::Bucket;

/// The limits and ordering that a job applies to each of its partitions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PartitionPolicy {
    pub(crate) max_concurrency: Option<u32>,
    rate: Option<Bucket>,
    pub(crate) is_ordered: bool,
}

/// A partition's use of its limits. An idle partition has the default value, which stores need not keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PartitionLoad {
    pub(crate) running: usize,
    /// When the rate limit's bucket will be full again.
    pub(crate) full_at: u64,
    /// When the last snooze that held the whole partition ends.
    pub(crate) held_until: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PartitionReadiness {
    Now,
    At(Timestamp),
    /// After one of the partition's runs has ended or changed state.
    AfterAnother,
}

impl PartitionPolicy {
    pub(crate) fn new(limits: Option<&Limits>, is_ordered: bool) -> Self {
        let limit = limits.and_then(|it| it.max_concurrency);
        Self {
            max_concurrency: if is_ordered { Some(1) } else { limit },
            rate: limits.and_then(|it| Some(it.rate?.bucket())),
            is_ordered,
        }
    }

    pub(crate) fn of(job: &JobSettings) -> Self {
        Self::new(job.per_partition.as_deref(), job.ordered_per_partition)
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn has_rate(&self) -> bool {
        self.rate.is_some()
    }

    /// When the partition's next run may start. That is its oldest run if the partition is ordered, and
    /// otherwise its most urgent ready run.
    pub(crate) fn turn(
        &self,
        load: &mut PartitionLoad,
        is_next_ready: bool,
        now: Timestamp,
    ) -> PartitionReadiness {
        // Debt that was run up under a slower rate is capped at the current rate's burst.
        load.full_at =
            (self.rate).map_or(0, |rate| rate.take_over(rate, load.full_at, nanos_of(now)));
        let is_full = (self.max_concurrency).is_some_and(|limit| load.running >= limit as usize);
        let ready_at = (self.rate).map_or(0, |rate| rate.ready_at(load.full_at, 1));
        match ready_at.max(load.held_until) {
            _ if is_full || !is_next_ready => PartitionReadiness::AfterAnother,
            time if time > nanos_of(now) => PartitionReadiness::At(timestamp_of(time)),
            _ => PartitionReadiness::Now,
        }
    }

    /// How much to subtract from `full_at` for a run that was charged at `since` but did not start.
    /// `None` once the bucket may have refilled by that charge.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn refund(&self, since: Timestamp, now: Timestamp) -> Option<u64> {
        Some(self.rate?.interval).filter(|interval| nanos_of(now) < nanos_of(since) + interval)
    }

    pub(crate) fn start(&self, load: &mut PartitionLoad, now: Timestamp) {
        load.running += 1;
        if let Some(rate) = self.rate {
            load.full_at = rate.charge(load.full_at, 1, nanos_of(now));
        }
    }
}

impl PartitionLoad {
    pub(crate) fn hold(&mut self, wait: Duration, now: Timestamp) {
        let until = nanos_of(now) + nanos(wait);
        self.held_until = self.held_until.max(until);
    }

    pub(crate) fn hold_ends(&self, now: Timestamp) -> Option<Timestamp> {
        (self.held_until > nanos_of(now)).then(|| timestamp_of(self.held_until))
    }

    /// Until when a store must keep this state, even if the partition has no runs.
    pub(crate) fn matters_until(&self, now: Timestamp) -> Option<Timestamp> {
        let time = self.full_at.max(self.held_until);
        (time > nanos_of(now)).then(|| timestamp_of(time))
    }
}

fn nanos_of(time: Timestamp) -> u64 {
    time.as_nanosecond().try_into().unwrap_or_default()
}

/// Rounds up to microseconds, the precision that a database keeps.
fn timestamp_of(nanos: u64) -> Timestamp {
    Timestamp::from_microsecond(nanos.div_ceil(1000) as i64).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::throttle::rate::Rate;

    fn at(second: i64) -> Timestamp {
        Timestamp::constant(second, 0)
    }

    #[test]
    fn a_partition_starts_runs_until_a_limit_stops_it() {
        let (two, slow) = (Limits::new().max_concurrency(2), Rate::per_minute(6));
        for (limits, is_ordered, hold, expected) in [
            (two.clone(), false, 0, (2, PartitionReadiness::AfterAnother)),
            (
                Limits::new(),
                true,
                0,
                (1, PartitionReadiness::AfterAnother),
            ),
            (
                two.clone().rate(slow),
                false,
                0,
                (1, PartitionReadiness::At(at(110))),
            ),
            (
                Limits::new().rate(slow.burst(3)),
                false,
                0,
                (3, PartitionReadiness::At(at(110))),
            ),
            (two, false, 7, (0, PartitionReadiness::At(at(107)))),
        ] {
            let policy = PartitionPolicy::new(Some(&limits), is_ordered);
            let (mut load, now) = (PartitionLoad::default(), at(100));
            load.hold(Duration::from_secs(hold), now);
            while policy.turn(&mut load, true, now) == PartitionReadiness::Now {
                policy.start(&mut load, now);
            }
            assert_eq!((load.running, policy.turn(&mut load, true, now)), expected);
        }
    }
}
