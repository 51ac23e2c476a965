//! The channel for replying to a call.

use std::fmt;

use tokio::sync::oneshot;

/// Carries the answer to a [`call`](super::Address::call).
///
/// A handler may keep it, or pass it to another task, and answer later.
#[must_use = "the caller gets `CallError::NoReply` if this is dropped"]
pub struct Reply<T>(pub(super) oneshot::Sender<T>);

impl<T> Reply<T> {
    /// Answers. If the caller has given up, the answer is dropped.
    pub fn send(self, answer: T) {
        let _ = self.0.send(answer);
    }

    /// Whether the caller has timed out or gone, so that the work can be skipped.
    pub fn is_abandoned(&self) -> bool {
        self.0.is_closed()
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
