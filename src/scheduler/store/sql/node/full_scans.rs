//! Spacing out the scans that start at the beginning of an index.
//!
//! These scans find what the change log has not reported. They also read every dead row that an old
//! snapshot keeps, so each kind of scan is limited to a small, fixed fraction of the time.

use std::time::Duration;

use tokio::time::Instant;

const DIVISOR: u32 = 50;
/// Replaces `DIVISOR` after a change, such as a resume, that a full scan may be needed to find.
const HINTED_DIVISOR: u32 = 3;

#[derive(Default)]
pub(super) struct FullScans {
    /// When the last full scan began, and how long it took.
    last: Option<(Instant, Duration)>,
    is_hinted: bool,
}

impl FullScans {
    /// Brings the next full scan forward.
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

    /// Records a full scan that has just ended. If it was incomplete, the next is due at once.
    pub(super) fn note(&mut self, began: Instant, is_whole: bool) {
        self.last = is_whole.then(|| (began, began.elapsed()));
        self.is_hinted = false;
    }
}
