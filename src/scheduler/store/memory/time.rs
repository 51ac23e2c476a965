//! When triggers and runs in memory are due, on the wall clock or the monotonic clock.

use jiff::Timestamp;

pub(super) use crate::clock::clock_kind::ClockKind;
use crate::clock::clock_kind::Moment;
use crate::clock::wall::later;
use crate::scheduler::model::{Due, Timing};

impl ClockKind {
    pub(super) fn of(timing: &Timing) -> Self {
        if timing.is_monotonic() {
            Self::Monotonic
        } else {
            Self::Wall
        }
    }
}

/// Monotonic time is also held as a `Timestamp`, so that the same arithmetic works for both clocks.
pub(super) type Now = Moment<Timestamp>;

impl Now {
    /// The clock and the time at which `due` falls. A delay uses the monotonic clock.
    pub(super) fn when(self, due: Due) -> (ClockKind, Timestamp) {
        match due {
            Due::After(delay) => (ClockKind::Monotonic, later(self.monotonic, delay)),
            Due::At(time) => (ClockKind::Wall, time),
        }
    }

    /// Undoes [`when`](Self::when).
    pub(super) fn due(self, (clock_kind, time): (ClockKind, Timestamp)) -> Due {
        match clock_kind {
            ClockKind::Monotonic => {
                Due::After((self.monotonic.duration_until(time).try_into()).unwrap_or_default())
            }
            ClockKind::Wall => Due::At(time),
        }
    }

    /// What the wall clock would show at `time`, if it were not changed meanwhile.
    pub(super) fn to_wall(self, clock_kind: ClockKind, time: Timestamp) -> Timestamp {
        match clock_kind {
            ClockKind::Wall => time,
            ClockKind::Monotonic => (self.wall.checked_add(self.monotonic.duration_until(time)))
                .unwrap_or(Timestamp::MAX),
        }
    }
}

/// A timestamp in microseconds, half the size of a `Timestamp`. Used in triggers and history entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Micros(i64);

impl Micros {
    pub(super) const NEVER: Self = Self(i64::MIN);

    pub(super) fn get(self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.0).ok()
    }
}

impl From<Timestamp> for Micros {
    fn from(time: Timestamp) -> Self {
        Self(time.as_microsecond())
    }
}
