//! A handle to a delayed message.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::shared::SharedMailbox;
use super::timers::TimerId;

/// Reads or cancels a delayed message. Dropping it leaves the timer running.
pub struct Timer<M> {
    /// Absent if the mailbox was closed, so that no timer was set.
    set: Option<(Arc<SharedMailbox<M>>, TimerId)>,
}

impl<M> Timer<M> {
    pub(super) fn new(shared: &Arc<SharedMailbox<M>>, id: Option<TimerId>) -> Self {
        Self {
            set: id.map(|id| (shared.clone(), id)),
        }
    }

    /// The time until the message is due, or an interval's next one.
    ///
    /// It is zero while a due message waits its turn, and `None` once the message has been handed
    /// to the service, cancelled or discarded.
    pub fn remaining(&self) -> Option<Duration> {
        let (shared, id) = self.set.as_ref()?;
        shared.time_left(*id)
    }

    /// Cancels the timer, and gives the time that was [`remaining`](Self::remaining).
    ///
    /// After `Some`, the service never sees the message, even if it was already due.
    pub fn cancel(&self) -> Option<Duration> {
        let (shared, id) = self.set.as_ref()?;
        shared.cancel(*id)
    }
}

impl<M> Clone for Timer<M> {
    fn clone(&self) -> Self {
        Self {
            set: self.set.clone(),
        }
    }
}

impl<M> fmt::Debug for Timer<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer")
            .field("remaining", &self.remaining())
            .finish()
    }
}
