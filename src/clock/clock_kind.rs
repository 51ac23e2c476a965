//! The two clocks that a timer can follow, and a reading of both.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClockKind {
    /// The date, which may be stepped either way.
    Wall,
    /// A [`Stopwatch`](super::stopwatch::Stopwatch), which only goes forward.
    Monotonic,
}

/// One moment on both clocks, in whatever unit its user keeps times.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment<T> {
    pub(crate) wall: T,
    pub(crate) monotonic: T,
}

impl<T> Moment<T> {
    pub(crate) fn on(self, clock_kind: ClockKind) -> T {
        match clock_kind {
            ClockKind::Wall => self.wall,
            ClockKind::Monotonic => self.monotonic,
        }
    }
}
