//! The sending end of a mailbox.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::error::{CallError, SendError, ZeroError};
use super::reply::Reply;
use super::shared::SharedMailbox;
use super::timer::Timer;

/// Sends messages to one service. Clones are the same address.
///
/// It works from before the host starts and across restarts: while the service is down, messages
/// wait for it. They are handled in the order in which they were sent or fell due.
///
/// # Sending to oneself
///
/// Used from the service's own `init`, `handle` or `terminate`, any clone behaves differently in
/// three ways. A send never waits for room. A call fails at once. A timer ends at the next restart,
/// where `init` sets it again. A task that the service spawns is an ordinary sender.
pub struct Address<M> {
    pub(super) shared: Arc<SharedMailbox<M>>,
}

impl<M> Address<M> {
    /// Sends a message, waiting in line for room if the mailbox is full.
    ///
    /// It fails only if the mailbox [is closed](Self::is_closed). To avoid deadlock, a service's message
    /// goes in beyond the capacity if the receiver is itself waiting to send to it, or for its reply.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the message unsent, and gives up its place in the line.
    pub async fn send(&self, message: M) -> Result<(), SendError<M>> {
        self.shared.send(message).await
    }

    /// Sends a message if there is room now. It needs no runtime, so any thread can use it.
    pub fn try_send(&self, message: M) -> Result<(), SendError<M>> {
        self.shared.try_send(message)
    }

    /// Sends the message that `ask` builds around a [`Reply`], and waits for the answer.
    ///
    /// The timeout covers the wait for room as well. `ask` is often just an enum variant, as in
    /// `address.call(Message::Total, timeout)`.
    ///
    /// # Cancel safety
    ///
    /// A message that was accepted is still handled, and its answer dropped.
    pub async fn call<T>(
        &self,
        ask: impl FnOnce(Reply<T>) -> M,
        timeout: Duration,
    ) -> Result<T, CallError> {
        if self.shared.is_used_by_owner() {
            return Err(CallError::ToSelf);
        }
        let (reply, answer) = oneshot::channel();
        let exchange = async {
            self.send(ask(Reply(reply)))
                .await
                .map_err(|_| CallError::Closed)?;
            let _wait = self.shared.wait_for_reply();
            tokio::select! {
                biased;
                answer = answer => answer.map_err(|_| CallError::NoReply),
                never = self.shared.watch_for_shutdown() => never,
            }
        };
        let outcome = tokio::time::timeout(timeout, exchange).await;
        outcome.unwrap_or(Err(CallError::TimedOut(timeout)))
    }

    /// Sends a message once `delay` has passed on the monotonic clock, and never sooner.
    ///
    /// Timers take no room, so a full mailbox neither refuses nor loses one. A closed mailbox sets
    /// none: the result has no time [`remaining`](Timer::remaining).
    pub fn send_after(&self, message: M, delay: Duration) -> Timer<M> {
        Timer::new(&self.shared, self.shared.send_after(message, delay))
    }

    /// Like [`send_after`](Self::send_after), for when the host's [`Clock`](crate::clock::Clock)
    /// shows `time`. It follows steps of that clock, and a time that has passed is due at once,
    /// behind what waits already.
    pub fn send_at(&self, message: M, time: Timestamp) -> Timer<M> {
        Timer::new(&self.shared, self.shared.send_at(message, time))
    }

    /// Sends what `make` returns every `period`, first after one period, until it is cancelled.
    ///
    /// It does not drift, and ticks that a busy service misses become one.
    pub fn send_interval(
        &self,
        make: impl Fn() -> M + Send + Sync + 'static,
        period: Duration,
    ) -> Result<Timer<M>, ZeroError> {
        if period.is_zero() {
            return Err(ZeroError {
                setting: "the period of `send_interval`",
            });
        }
        Ok(Timer::new(
            &self.shared,
            self.shared.send_interval(Box::new(make), period),
        ))
    }

    /// Whether the mailbox accepts nothing more: shutdown has reached the service or found it down,
    /// or the service has been removed.
    pub fn is_closed(&self) -> bool {
        self.shared.is_closed()
    }
}

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
        }
    }
}

impl<M> fmt::Debug for Address<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Address")
            .field("is_closed", &self.is_closed())
            .finish_non_exhaustive()
    }
}
