//! Every decision of one throttle. It reads no clock and takes no lock.
//!
//! 1. A waiter is first *called*, which takes it off the queue, gives it its share of the
//!    concurrency and wakes it. It *starts* when it is next polled. The time limits are checked
//!    again and charged only then, so they hold for real start times however late the poll is.
//! 2. Until it starts, its allowance is promised to it, so the second check rarely fails. If it
//!    does, the waiter steps back into its old place.
//! 3. Under time limits, waiters are called in a *relay*: each start calls the next waiter. If a batch
//!    were woken together, the runtime could run it in any order.
//! 4. A called future might never be polled. After `POLL_WAIT` its promise lapses and the relay
//!    goes on without it.
//! 5. After every change, either no queued waiter can be called, or a relay is under way. `due` is
//!    the next time at which that may change with no other event.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::call::Call;
use super::counters::Counters;
use super::error::ThrottleError;
use super::limits::Limits;
use super::overflow::Overflow;
use super::pace::{Pace, Promised};
use super::queue::Ticket;
use super::report::{Event, Stats};
use super::waiters::{WaiterState, Waiters};
use super::wakeups::Wakeups;
use crate::clock::stopwatch::{NEVER, nanos};

const POLL_WAIT: Duration = Duration::from_millis(100);

/// As many calls as the limits allow, for [`ThrottleState::call_waiters`].
const ALL: usize = usize::MAX;

/// What a call is to do next.
#[derive(Debug)]
pub(super) enum NextStep {
    /// The call may start. Before releasing the lock, call [`ThrottleState::start`],
    /// [`ThrottleState::wait_at_parent`] or [`ThrottleState::leave`].
    Go,
    Wait(Ticket),
    /// The call was refused, and is no longer in the throttle.
    Refused(ThrottleError),
}

#[derive(Debug)]
pub(super) struct ThrottleState {
    waiters: Waiters,
    pace: Pace,
    pub(super) counters: Counters,
    /// Whether the throttle has ever had a time limit or a pause.
    timed: bool,
    closed: bool,
    blocked_until: u64,
    /// When the timer first saw called waiters, if none has started since.
    stalled_since: Option<u64>,
    due: u64,
}

/// What calls do.
impl ThrottleState {
    pub(super) fn new(limits: Arc<Limits>) -> Self {
        Self {
            waiters: Waiters::new(limits.max_concurrency),
            timed: limits.is_paced(),
            pace: Pace::new(limits),
            counters: Counters::default(),
            closed: false,
            blocked_until: 0,
            stalled_since: None,
            due: NEVER,
        }
    }

    /// Sets the current time. Every other method acts at the latest time set.
    #[inline]
    pub(super) fn advance(&mut self, now: u64) {
        self.pace.advance(now);
    }

    /// Whether a new call will be queued whatever the time is, so that the clock need not be read.
    #[inline]
    pub(super) fn is_sure_to_queue(&self, call: &Call) -> bool {
        self.waiters.admission.queue.has_any_ahead_of(call.priority)
            && self.limits().queue.is_none()
    }

    /// Admits, queues or refuses a new call. Without a waker it is never queued.
    #[inline]
    pub(super) fn arrive(&mut self, call: &Call, waker: Option<&Waker>) -> NextStep {
        if self.lets_in(call) {
            return NextStep::Go;
        }
        let turn = self.queue_or_refuse(call, waker);
        if let NextStep::Refused(error) = turn
            && error != ThrottleError::Busy
        {
            self.counters.refuse_newcomer(error);
        }
        turn
    }

    /// A waiter is polled.
    pub(super) fn check(&mut self, ticket: Ticket, call: &Call, waker: &Waker) -> NextStep {
        match self.waiters.waiter_state(ticket) {
            WaiterState::Refused(error) => {
                self.waiters.remove(ticket);
                return NextStep::Refused(error);
            }
            WaiterState::Queued => self.waiters.remember_waker(ticket, waker),
            _ if self.pace.allows(call.weight, Promised::default()) => return NextStep::Go,
            _ => {
                self.waiters.remember_waker(ticket, waker);
                self.waiters.send_back(ticket);
                self.call_waiters(0);
            }
        }
        NextStep::Wait(ticket)
    }

    #[inline]
    pub(super) fn start(&mut self, ticket: Option<Ticket>, weight: u32) {
        if let Some(ticket) = ticket {
            self.waiters.remove(ticket);
            self.stalled_since = None;
        }
        self.waiters.admission.occupy(weight);
        self.pace.charge(weight);
        self.counters.start(ticket.is_some());
        if weight > 0 && self.pace.reservoir() == Some(0) {
            self.counters.announce(Event::Depleted);
        }
        // Only a call that waited is part of the relay, and so calls the next waiter.
        self.call_waiters(usize::from(ticket.is_some()));
    }

    pub(super) fn wait_at_parent(
        &mut self,
        ticket: Option<Ticket>,
        call: &Call,
        waker: &Waker,
    ) -> Ticket {
        let ticket = ticket.unwrap_or_else(|| self.enqueue(call, waker));
        self.waiters.remember_waker(ticket, waker);
        self.waiters.send_to_parent(ticket);
        self.call_waiters(1);
        ticket
    }

    /// A waiter gives up.
    pub(super) fn leave(&mut self, ticket: Ticket) {
        if !matches!(self.waiters.remove(ticket), WaiterState::Refused(_)) {
            self.counters.abandon();
            self.call_waiters(1);
        }
    }

    #[inline]
    pub(super) fn finish(&mut self, weight: u32) {
        // If nobody was waiting for the freed capacity, wake no one: a second chain of wake-ups
        // would overtake the first.
        let room_was_short = self.waiters.admission.next_in_turn().is_none();
        self.waiters.admission.release(weight);
        self.counters.finish();
        self.call_waiters(usize::from(room_was_short));
    }
}

/// What the handle and the timer do.
impl ThrottleState {
    /// The timer has woken.
    pub(super) fn tick(&mut self) {
        let now = self.pace.now();
        let stalled = self.waiters.any_called()
            && now >= *self.stalled_since.get_or_insert(now) + nanos(POLL_WAIT);
        if stalled {
            self.waiters.let_promises_lapse();
            self.stalled_since = None;
        }
        self.call_waiters(if stalled { ALL } else { 0 });
    }

    /// When to [`tick`](Self::tick) next, or `None` if nobody needs a timer.
    #[inline]
    pub(super) fn due(&self) -> Option<u64> {
        (self.timed && self.waiters.queued() > 0).then_some(self.due)
    }

    /// Whether a tick may come a few milliseconds late at no cost to the rate.
    pub(super) fn absorbs_lateness(&self) -> bool {
        self.pace.absorbs_lateness(self.waiters.queued())
    }

    #[inline]
    pub(super) fn wakeups(&mut self) -> &mut Wakeups {
        &mut self.waiters.wakeups
    }

    pub(super) fn limits(&self) -> &Arc<Limits> {
        self.pace.limits()
    }

    pub(super) fn set_limits(&mut self, limits: Arc<Limits>) {
        let max_weight = limits.max_weight();
        for ticket in (self.waiters).select(|_, weight| u64::from(weight) > max_weight) {
            self.refuse(ticket, ThrottleError::TooHeavy);
        }
        // Whoever was let through under the old limits must pass the new ones.
        for ticket in self
            .waiters
            .select(|waiter_state, _| waiter_state != WaiterState::Queued)
        {
            self.waiters.send_back(ticket);
            self.waiters.wake(ticket);
        }
        if limits.is_paced() {
            self.become_timed();
        }
        if limits.queue.and_then(|it| it.overflow.penalty()).is_none() {
            self.blocked_until = 0;
        }
        self.waiters.admission.set_limit(limits.max_concurrency);
        self.pace.set_limits(limits);
        self.call_waiters(0);
    }

    pub(super) fn pause_for(&mut self, pause: Duration) {
        self.pace.pause_for(pause);
        self.become_timed();
        self.call_waiters(0);
    }

    pub(super) fn adjust_reservoir(&mut self, change: i64) -> Option<i64> {
        self.pace.reservoir()?;
        self.pace.adjust_reservoir(change);
        self.call_waiters(0);
        self.pace.reservoir()
    }

    /// Refuses all new calls from now on.
    pub(super) fn close(&mut self) {
        self.closed = true;
    }

    pub(super) fn reopen(&mut self) {
        self.closed = false;
    }

    pub(super) fn drop_waiters(&mut self) {
        for ticket in self.waiters.select(|_, _| true) {
            self.refuse(ticket, ThrottleError::Stopped);
        }
    }

    #[inline]
    pub(super) fn is_finished(&self) -> bool {
        self.closed && self.counters.is_idle()
    }

    /// Whether a new throttle in this one's place would let no more through.
    pub(super) fn is_at_rest(&self) -> bool {
        self.is_accepting() && self.counters.is_idle() && self.pace.is_replenished()
    }

    pub(super) fn stats(&self) -> Stats {
        Stats {
            waiting: self.counters.waiting,
            running: self.counters.running,
            started: self.counters.started,
            refused: self.counters.refused,
            reservoir: self.pace.reservoir(),
            paused_for: self.pace.pause_left(),
            stopped: self.closed,
            limits: Limits::clone(self.limits()),
        }
    }
}

/// Helpers for both groups of methods above.
impl ThrottleState {
    #[inline]
    fn is_accepting(&self) -> bool {
        !self.closed && self.blocked_until <= self.pace.now()
    }

    #[inline]
    fn lets_in(&self, call: &Call) -> bool {
        self.is_accepting()
            && self.waiters.admission.has_turn(call.priority, call.weight)
            && self.pace.allows(call.weight, self.waiters.promised())
    }

    fn queue_or_refuse(&mut self, call: &Call, waker: Option<&Waker>) -> NextStep {
        if self.closed {
            return NextStep::Refused(ThrottleError::Stopped);
        }
        if call.weight > 1 && u64::from(call.weight) > self.limits().max_weight() {
            return NextStep::Refused(ThrottleError::TooHeavy);
        }
        let Some(waker) = waker else {
            return NextStep::Refused(ThrottleError::Busy);
        };
        if let Some(bound) = self.limits().queue {
            if self.waiters.queued() >= bound.max {
                // Waiters held back only by the relay must not count as filling the queue.
                self.call_waiters(ALL);
                if self.lets_in(call) {
                    return NextStep::Go;
                }
            }
            let full = self.waiters.queued() >= bound.max || !self.is_accepting();
            if full {
                return self.overflow(call, waker, bound.overflow);
            }
        }
        let ticket = self.enqueue(call, waker);
        self.call_waiters(0);
        NextStep::Wait(ticket)
    }

    fn overflow(&mut self, call: &Call, waker: &Waker, overflow: Overflow) -> NextStep {
        if let Some(penalty) = overflow.penalty() {
            self.blocked_until = self.pace.now() + nanos(penalty);
            while let Some((ticket, _)) = self.waiters.admission.queue.first() {
                self.refuse(ticket, ThrottleError::QueueFull);
            }
        }
        match self.waiters.admission.queue.least_urgent() {
            Some((loser, entry)) if overflow.displaces(entry.priority, call.priority) => {
                // Enqueue before refusing, so that the throttle is not seen as idle in between.
                let ticket = self.enqueue(call, waker);
                self.refuse(loser, ThrottleError::QueueFull);
                self.call_waiters(0);
                NextStep::Wait(ticket)
            }
            _ => NextStep::Refused(ThrottleError::QueueFull),
        }
    }

    fn enqueue(&mut self, call: &Call, waker: &Waker) -> Ticket {
        self.counters.queue();
        self.waiters.enqueue(call, waker)
    }

    fn refuse(&mut self, ticket: Ticket, error: ThrottleError) {
        self.waiters.refuse(ticket, error);
        self.counters.refuse_waiter(error);
    }

    /// Calls up to `quota` waiters, or one if no relay is under way, and sets `due`.
    #[inline]
    fn call_waiters(&mut self, quota: usize) {
        if self.waiters.queued() > 0 {
            self.call_from_queue(quota);
        }
    }

    fn call_from_queue(&mut self, quota: usize) {
        let mut quota = if self.timed { quota } else { ALL };
        self.due = NEVER;
        while let Some((ticket, weight)) = self.waiters.admission.next_in_turn() {
            let promised = self.waiters.promised();
            if !self.pace.allows(weight, promised) {
                self.due = self.pace.wake_at(weight, promised, self.waiters.queued());
            } else if quota > 0 || !self.waiters.any_called() {
                quota = quota.saturating_sub(1);
                self.waiters.call(ticket);
                continue;
            }
            if self.waiters.any_called() {
                let since = self.stalled_since.unwrap_or(self.pace.now());
                self.due = self.due.min(since + nanos(POLL_WAIT));
            }
            break;
        }
    }

    /// Sets `timed`. The first time, it wakes every waiter, since only a polled waiter starts the timer.
    fn become_timed(&mut self) {
        if !std::mem::replace(&mut self.timed, true) {
            for ticket in self.waiters.select(|_, _| true) {
                self.waiters.wake(ticket);
            }
        }
    }
}
