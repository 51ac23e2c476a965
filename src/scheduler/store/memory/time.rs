//! When triggers and runs in memory are due, on the wall clock or the steady one.

use jiff::Timestamp;

use crate::clock::time_line::Moment;
pub(super) use crate::clock::time_line::TimeLine;
use crate::clock::wall::later;
use crate::scheduler::model::{Due, Timing};

impl TimeLine {
    pub(super) fn of(timing: &Timing) -> Self {
        if timing.is_monotonic() {
            Self::Steady
        } else {
            Self::Wall
        }
    }
}

/// Steady time is written as timestamps too, so that one arithmetic serves both lines.
pub(super) type Now = Moment<Timestamp>;

impl Now {
    /// A delay follows the steady line.
    pub(super) fn when(self, due: Due) -> (TimeLine, Timestamp) {
        match due {
            Due::After(delay) => (TimeLine::Steady, later(self.steady, delay)),
            Due::At(time) => (TimeLine::Wall, time),
        }
    }

    /// Undoes [`when`](Self::when).
    pub(super) fn due(self, (line, time): (TimeLine, Timestamp)) -> Due {
        match line {
            TimeLine::Steady => {
                Due::After((self.steady.duration_until(time).try_into()).unwrap_or_default())
            }
            TimeLine::Wall => Due::At(time),
        }
    }

    /// What the wall clock would show at `time`, if it were not changed meanwhile.
    pub(super) fn to_wall(self, line: TimeLine, time: Timestamp) -> Timestamp {
        match line {
            TimeLine::Wall => time,
            TimeLine::Steady => {
                (self.wall.checked_add(self.steady.duration_until(time))).unwrap_or(Timestamp::MAX)
            }
        }
    }
}

/// A timestamp in half the room, for what each trigger and each line of history keeps.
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
