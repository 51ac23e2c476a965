//! The calls that wait in a throttle: the state of each, and the allowance reserved for it.

use std::task::Waker;

use super::admission::ConcurrencyLimiter;
use super::call::Call;
use super::error::ThrottleError;
use super::pace::Promised;
use super::queue::{Entry, Ticket};
use super::wakeups::Wakeups;

#[derive(Debug)]
pub(super) struct Waiter {
    waker: Option<Waker>,
    waiter_state: WaiterState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WaiterState {
    Queued,
    /// Woken, with its share of the concurrency. Its allowance is reserved while `round` is the latest.
    Called {
        round: u32,
    },
    /// Admitted by this throttle, and waiting in the parent. Its reserved allowance does not lapse.
    AtParent,
    /// No longer counted, and kept only until its next poll returns the error.
    Refused(ThrottleError),
}

#[derive(Debug)]
pub(super) struct Waiters {
    /// Its queue holds `Queued` waiters. Its running weight includes `Called` and `AtParent` waiters.
    pub(super) admission: ConcurrencyLimiter<Waiter>,
    called: Promised,
    at_parent: Promised,
    round: u32,
    pub(super) wakeups: Wakeups,
}

impl Waiters {
    pub(super) fn new(max_concurrency: Option<u32>) -> Self {
        Self {
            admission: ConcurrencyLimiter::new(max_concurrency),
            called: Promised::default(),
            at_parent: Promised::default(),
            round: 0,
            wakeups: Wakeups::default(),
        }
    }

    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.admission.waiting()
    }

    #[inline]
    pub(super) fn promised(&self) -> Promised {
        self.called.and(self.at_parent)
    }

    /// Whether a waiter has been called, and is still expected to start.
    pub(super) fn any_called(&self) -> bool {
        self.called.calls > 0
    }

    pub(super) fn waiter_state(&mut self, ticket: Ticket) -> WaiterState {
        self.entry(ticket).item.waiter_state
    }

    /// The waiters, not yet refused, whose state and weight `chosen` accepts, in order of arrival.
    pub(super) fn select(&self, chosen: impl Fn(WaiterState, u32) -> bool) -> Vec<Ticket> {
        let mut tickets: Vec<_> = (self.admission.queue.iter())
            .filter(|(_, entry)| !matches!(entry.item.waiter_state, WaiterState::Refused(_)))
            .filter(|(_, entry)| chosen(entry.item.waiter_state, entry.weight))
            .map(|(ticket, _)| ticket)
            .collect();
        tickets.sort_unstable();
        tickets
    }

    pub(super) fn enqueue(&mut self, call: &Call, waker: &Waker) -> Ticket {
        let waiter = Waiter {
            waker: Some(waker.clone()),
            waiter_state: WaiterState::Queued,
        };
        (self.admission.queue).push(waiter, call.priority, call.weight)
    }

    pub(super) fn call(&mut self, ticket: Ticket) {
        let weight = self.move_to(ticket, WaiterState::Called { round: self.round });
        self.admission.occupy(weight);
        self.called.add(weight);
        self.wake(ticket);
    }

    /// Releases the allowance reserved for `Called` waiters. They keep their share of the concurrency.
    pub(super) fn let_promises_lapse(&mut self) {
        self.round = self.round.wrapping_add(1);
        self.called = Promised::default();
    }

    pub(super) fn send_to_parent(&mut self, ticket: Ticket) {
        let weight = self.move_to(ticket, WaiterState::AtParent);
        self.admission.occupy(weight);
        self.at_parent.add(weight);
    }

    /// Returns a waiter to its old place in line.
    pub(super) fn send_back(&mut self, ticket: Ticket) {
        self.move_to(ticket, WaiterState::Queued);
        self.admission.queue.step_back(ticket);
    }

    pub(super) fn refuse(&mut self, ticket: Ticket, error: ThrottleError) {
        self.move_to(ticket, WaiterState::Refused(error));
        self.wake(ticket);
    }

    /// Removes a waiter, and returns its last state.
    pub(super) fn remove(&mut self, ticket: Ticket) -> WaiterState {
        let entry = self.admission.queue.remove(ticket).expect(HELD);
        self.take_back(entry.item.waiter_state, entry.weight);
        entry.item.waiter_state
    }

    pub(super) fn remember_waker(&mut self, ticket: Ticket, waker: &Waker) {
        match &mut self.entry(ticket).item.waker {
            Some(known) => known.clone_from(waker),
            none => *none = Some(waker.clone()),
        }
    }

    pub(super) fn wake(&mut self, ticket: Ticket) {
        let waker = self.entry(ticket).item.waker.take();
        self.wakeups.add(waker);
    }

    /// Sets a waiter's state, dequeues it and releases its reservations. Returns its weight.
    fn move_to(&mut self, ticket: Ticket, waiter_state: WaiterState) -> u32 {
        self.admission.queue.step_out(ticket);
        let entry = self.entry(ticket);
        let weight = entry.weight;
        let earlier = std::mem::replace(&mut entry.item.waiter_state, waiter_state);
        self.take_back(earlier, weight);
        weight
    }

    fn take_back(&mut self, waiter_state: WaiterState, weight: u32) {
        match waiter_state {
            WaiterState::Queued | WaiterState::Refused(_) => return,
            WaiterState::Called { round } if round != self.round => {}
            WaiterState::Called { .. } => self.called.remove(weight),
            WaiterState::AtParent => self.at_parent.remove(weight),
        }
        self.admission.release(weight);
    }

    fn entry(&mut self, ticket: Ticket) -> &mut Entry<Waiter> {
        self.admission.queue.get_mut(ticket).expect(HELD)
    }
}

const HELD: &str = "only a ticket's holder removes its entry";
