//! The two time lines that triggers in memory follow.

use jiff::Timestamp;
use tokio::time::Instant;

use crate::clock::alarm;
use crate::clock::wall::later;
use crate::scheduler::model::{Due, Timing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimeLine {
    Wall,
    /// tokio's monotonic clock, written as timestamps so that one arithmetic serves both lines.
    Steady,
}

impl TimeLine {
    pub(super) fn of(timing: &Timing) -> Self {
        if timing.is_monotonic() {
            Self::Steady
        } else {
            Self::Wall
        }
    }
}

/// One moment, on both lines.
#[derive(Clone, Copy, Debug)]
pub(super) struct Now {
    pub(super) wall: Timestamp,
    pub(super) steady: Timestamp,
}

impl Now {
    pub(super) fn on(self, line: TimeLine) -> Timestamp {
        match line {
            TimeLine::Wall => self.wall,
            TimeLine::Steady => self.steady,
        }
    }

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

/// The instant at which the steady line shows 1970.
#[derive(Clone, Copy, Debug)]
pub(super) struct Epoch(pub(super) Instant);

impl Epoch {
    pub(super) fn now(self) -> Timestamp {
        Timestamp::UNIX_EPOCH
            .checked_add(self.0.elapsed())
            .unwrap_or(Timestamp::MAX)
    }

    pub(super) fn instant(self, steady: Timestamp) -> Instant {
        alarm::deadline(self.0, steady.as_duration().unsigned_abs())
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
