//! Spacing out the scans that start at the beginning of an index.
//!
//! They find what the change log has not told of. They also pass every dead row that an old snapshot
//! keeps, so each kind is given a small, fixed part of the time.

use std::time::Duration;

use tokio::time::Instant;

const DIVISOR: u32 = 50;
/// After a change such as a resume.
const HINTED_DIVISOR: u32 = 3;

#[derive(Default)]
pub(super) struct FullScans {
    /// When the last one began, and how long it took.
    last: Option<(Instant, Duration)>,
    is_hinted: bool,
}

impl FullScans {
    /// Has the next one come sooner.
    pub(super) fn hint(&mut self) {
        self.is_hinted = true;
    }

    pub(super) fn is_due(&self) -> bool {
        let divisor = if self.is_hinted {
            HINTED_DIVISOR
        } else {
            DIVISOR
        };
        (self.last).is_none_or(|(began, took)| took * divisor <= began.elapsed())
    }

    /// Notes one that has just ended. If it stopped short, the next is due at once.
    pub(super) fn note(&mut self, began: Instant, is_whole: bool) {
        self.last = is_whole.then(|| (began, began.elapsed()));
        self.is_hinted = false;
    }
}
