//! Why a message was not delivered.

use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;

/// A message that the mailbox did not accept.
#[derive(thiserror::Error)]
#[error("the mailbox is {}", if self.is_full() { "full" } else { "closed" })]
pub struct SendError<M> {
    /// The lock only makes the error `Sync`, so that `?` works with any message.
    message: Mutex<M>,
    refusal: Refusal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Full,
    Closed,
    /// Closed, and the sender was the mailbox's own service.
    ClosedToOwner,
}

impl<M> SendError<M> {
    pub(super) fn new(message: M, refusal: Refusal) -> Self {
        Self {
            message: Mutex::new(message),
            refusal,
        }
    }

    /// Whether the mailbox only lacked room. Otherwise it is closed for good.
    pub fn is_full(&self) -> bool {
        self.refusal == Refusal::Full
    }

    /// Gives the message back.
    pub fn into_message(self) -> M {
        self.message.into_inner()
    }

    pub(super) fn refusal(&self) -> Refusal {
        self.refusal
    }
}

impl<M> fmt::Debug for SendError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendError")
            .field("is_full", &self.is_full())
            .finish_non_exhaustive()
    }
}

/// Why a [`call`](super::Address::call) has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The mailbox is closed, so the message was not accepted.
    #[error("the mailbox is closed")]
    Closed,
    /// The timeout passed. If the message was accepted by then, it will still be handled.
    #[error("no reply came within {0:?}")]
    TimedOut(Duration),
    /// The [`Reply`](super::Reply) was dropped unused, as when the handler fails.
    #[error("the service did not reply")]
    NoReply,
    /// The service called its own address, and would have waited for itself.
    #[error("a service cannot call itself, since it would wait for its own handler; use `send`")]
    ToSelf,
}

/// A capacity or a period was zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting} must be more than zero")]
pub struct ZeroError {
    pub(super) setting: &'static str,
}
