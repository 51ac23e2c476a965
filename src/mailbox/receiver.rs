//! The receiving end of a mailbox.
//!
//! Only the latest [`Receiver`] takes messages, so an aborted service that was blocked and wakes later
//! takes none from its successor.

use std::mem;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::shared::{MailboxState, SharedMailbox};
use super::timers::from_wall_micros;
use crate::clock::alarm;
use crate::clock::clock_kind::ClockKind;

/// The right to take messages, from one start of the service until it stops or fails.
pub(super) struct Receiver<M> {
    shared: Arc<SharedMailbox<M>>,
    number: u64,
}

impl<M> Receiver<M> {
    pub(super) fn begin(shared: Arc<SharedMailbox<M>>) -> Self {
        let mut state = shared.state.lock();
        state.latest_run += 1;
        state.is_served = true;
        // `init` will set the service's own timers again, so keeping these would double its ticks.
        let (number, _earlier_timers) = (state.latest_run, state.inbox.timers.remove_own());
        drop(state);
        Self { shared, number }
    }

    fn lock_if_latest(&self) -> Option<MutexGuard<'_, MailboxState<M>>> {
        Some(self.shared.state.lock()).filter(|state| state.latest_run == self.number)
    }

    /// The next message, if one is waiting.
    pub(super) fn take(&self) -> Option<M> {
        let mut state = self.lock_if_latest()?;
        let now = self.shared.now(&state.inbox);
        let delivery = state.inbox.take(now)?;
        drop(state);
        if delivery.frees_room {
            self.shared.room.add_permits(1);
        }
        Some(delivery.payload.into_message())
    }

    /// Waits until there may be a message to take. Cancel safe.
    pub(super) async fn wait(&self) {
        let arrival = self.shared.arrival.notified();
        let (delayed, dated) = {
            let mut state = self.shared.state.lock();
            if state.inbox.has_messages() {
                return;
            }
            state.is_idle = true;
            let timers = &mut state.inbox.timers;
            (
                timers.first_due(ClockKind::Monotonic),
                timers.first_due(ClockKind::Wall),
            )
        };
        let delay_ends = async {
            alarm::sleep_until(self.shared.stopwatch.instant(delayed?)).await;
            Some(())
        };
        let date_comes = async {
            let date = from_wall_micros(dated?);
            self.shared.clock()?.sleep_until(date).await;
            Some(())
        };
        tokio::select! {
            biased;
            () = arrival => {}
            Some(()) = delay_ends => {}
            Some(()) = date_comes => {}
        }
    }

    /// How many messages and due timers are waiting.
    pub(super) fn backlog(&self) -> usize {
        self.lock_if_latest().map_or(0, |state| {
            state.inbox.backlog(self.shared.now(&state.inbox))
        })
    }

    /// Whether the mailbox is closed and still has messages, which no later receiver will handle.
    pub(super) fn has_last_messages(&self) -> bool {
        let state = self.lock_if_latest();
        self.shared.room.is_closed() && state.is_some_and(|state| state.inbox.has_messages())
    }

    /// Closes the mailbox if the host is stopping, and says whether this call did.
    pub(super) fn close_if_host_is_stopping(&self) -> bool {
        let room = &self.shared.room;
        let state = self.lock_if_latest();
        let closes = state.is_some() && self.shared.host_is_stopping() && !room.is_closed();
        if closes {
            room.close();
        }
        closes
    }

    /// Called once the backlog has been handled. A closed mailbox then has only timers that were not
    /// yet due, which are discarded without a warning.
    pub(super) fn finish(self) {
        if self.lock_if_latest().is_some() && self.shared.room.is_closed() {
            let timers = mem::take(&mut self.shared.state.lock().inbox.timers);
            tracing::debug!(timers = timers.len(), "discarded timers");
        }
    }
}

impl<M> Drop for Receiver<M> {
    fn drop(&mut self) {
        if let Some(mut state) = self.lock_if_latest() {
            state.is_served = false;
        }
        self.shared.discard_if_abandoned();
    }
}
