//! Every decision of one throttle. It reads no clock and takes no lock.
//!
//! 1. A waiter is first *called*, which takes it out of line, gives it its share of the
//!    concurrency and wakes it. It *starts* when it is next polled. The time limits are checked
//!    again and charged only then, so they hold for real start times however late the poll is.
//! 2. Until it starts, its allowance is promised to it, so the second check rarely fails. If it
//!    does, the waiter steps back into its old place.
//! 3. Under time limits, waiters are called in a relay, each start calling the next. A runtime
//!    would run a batch woken together in any order.
//! 4. A called future might never be polled. After `PATIENCE` its promise lapses and the relay
//!    goes on without it.
//! 5. After every change, either nobody in line can be called, or a relay is under way; and `due`
//!    is when time alone may alter that.
//! 6. A start is dated no earlier than it happened. One that skips the clock is dated to the next
//!    reading.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::admission::Admission;
use super::call::Call;
use super::error::ThrottleError;
use super::limits::{Limits, Overflow};
use super::nanos::{NEVER, nanos};
use super::outbox::{Events, Wakeups};
use super::pace::{Pace, Promised};
use super::queue::{Entry, Ticket};
use super::report::{Event, Stats};

const PATIENCE: Duration = Duration::from_millis(100);

/// As many calls as the limits allow, for [`State::call_waiters`].
const ALL: usize = usize::MAX;

#[derive(Debug)]
struct Waiter {
    waker: Option<Waker>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    InLine,
    /// Its promise stands while `round` is the state's.
    Called {
        round: u32,
    },
    /// Let through here, and waiting in the parent. Its promise does not lapse.
    AtParent,
    /// Out of every count, and kept only until it learns why.
    Refused(ThrottleError),
}

/// What a call is to do next.
#[derive(Debug)]
pub(super) enum Turn {
    /// Before the lock is released: [`State::start`], [`State::wait_at_parent`] or
    /// [`State::leave`].
    Go,
    Wait(Ticket),
    /// The call has left.
    Refused(ThrottleError),
}

#[derive(Debug)]
pub(super) struct State {
    admission: Admission<Waiter>,
    pace: Pace,
    /// Whether time has ever been able to hold a call back.
    timed: bool,
    closed: bool,
    blocked_until: u64,
    called: Promised,
    at_parent: Promised,
    round: u32,
    /// When the timer first saw called waiters, if none has started since.
    stalled_since: Option<u64>,
    due: u64,
    waiting: usize,
    running: usize,
    started: u64,
    refused: u64,
    pub(super) wakeups: Wakeups,
    pub(super) events: Events,
}

/// What calls do.
impl State {
    pub(super) fn new(limits: Arc<Limits>) -> Self {
        Self {
            admission: Admission::new(limits.max_concurrency),
            timed: limits.is_paced(),
            pace: Pace::new(limits),
            closed: false,
            blocked_until: 0,
            called: Promised::default(),
            at_parent: Promised::default(),
            round: 0,
            stalled_since: None,
            due: NEVER,
            waiting: 0,
            running: 0,
            started: 0,
            refused: 0,
            wakeups: Wakeups::default(),
            events: Events::default(),
        }
    }

    /// Tells the time. Every other method acts at the latest time told.
    #[inline]
    pub(super) fn advance(&mut self, now: u64) {
        self.pace.advance(now);
    }

    /// Whether that call's turn comes out the same whatever the time, which then need not be told.
    #[inline]
    pub(super) fn skip_clock(&mut self, ticket: Option<Ticket>, call: &Call) -> bool {
        let is_sure_to_queue = ticket.is_none()
            && self.admission.queue.has_any_ahead_of(call.priority)
            && self.limits().queue.is_none();
        is_sure_to_queue || self.pace.skip_clock(call.weight, self.promised())
    }

    /// A new call comes. Without a waker it will not wait.
    #[inline]
    pub(super) fn arrive(&mut self, call: &Call, waker: Option<&Waker>) -> Turn {
        if self.lets_in(call) {
            return Turn::Go;
        }
        let turn = self.queue_or_refuse(call, waker);
        if let Turn::Refused(error) = turn
            && error != ThrottleError::Busy
        {
            self.count_refusal(error);
        }
        turn
    }

    /// A waiter is polled.
    pub(super) fn check(&mut self, ticket: Ticket, waker: &Waker) -> Turn {
        let entry = self.entry(ticket);
        let (stage, weight) = (entry.item.stage, entry.weight);
        if let Stage::Refused(error) = stage {
            self.admission.remove(ticket);
            return Turn::Refused(error);
        }
        if stage != Stage::InLine && self.pace.allows(weight, Promised::default()) {
            return Turn::Go;
        }
        self.remember_waker(ticket, waker);
        if stage != Stage::InLine {
            self.send_back(ticket);
            self.call_waiters(0);
        }
        Turn::Wait(ticket)
    }

    #[inline]
    pub(super) fn start(&mut self, ticket: Option<Ticket>, weight: u32) {
        self.pace.charge(weight);
        self.running += 1;
        self.started += 1;
        self.events.send(Event::Started);
        if weight > 0 && self.pace.reservoir() == Some(0) {
            self.events.send(Event::Depleted);
        }
        if let Some(ticket) = ticket {
            self.withdraw(ticket);
            self.admission.remove(ticket);
            self.waiting -= 1;
            self.stalled_since = None;
        }
        self.admission.occupy(weight);
        self.call_waiters(ticket.is_some().into());
    }

    pub(super) fn wait_at_parent(
        &mut self,
        ticket: Option<Ticket>,
        call: &Call,
        waker: &Waker,
    ) -> Ticket {
        let ticket = ticket.unwrap_or_else(|| self.enqueue(call, waker));
        self.remember_waker(ticket, waker);
        self.withdraw(ticket);
        self.admission.occupy(call.weight);
        self.at_parent.add(call.weight);
        self.entry(ticket).item.stage = Stage::AtParent;
        self.call_waiters(1);
        ticket
    }

    /// A waiter gives up.
    pub(super) fn leave(&mut self, ticket: Ticket) {
        let was_refused = matches!(self.entry(ticket).item.stage, Stage::Refused(_));
        self.withdraw(ticket);
        self.admission.remove(ticket);
        if !was_refused {
            self.waiting -= 1;
            self.events.send(Event::Abandoned);
            self.call_waiters(1);
            self.note_if_idle();
        }
    }

    #[inline]
    pub(super) fn finish(&mut self, weight: u32) {
        // Room that nobody lacked starts no second relay, which would overtake the first.
        let room_was_short = self.admission.next_in_turn().is_none();
        self.admission.release(weight);
        self.running -= 1;
        self.events.send(Event::Finished);
        self.call_waiters(room_was_short.into());
        self.note_if_idle();
    }
}

/// What the handle and the timer do.
impl State {
    /// The timer has woken.
    pub(super) fn tick(&mut self) {
        let now = self.pace.now();
        let stalled = self.called.calls > 0
            && now >= *self.stalled_since.get_or_insert(now) + nanos(PATIENCE);
        if stalled {
            self.round = self.round.wrapping_add(1);
            self.called = Promised::default();
            self.stalled_since = None;
        }
        self.call_waiters(if stalled { ALL } else { 0 });
    }

    /// When to [`tick`](Self::tick) next, or `None` if nobody needs a timer.
    #[inline]
    pub(super) fn due(&self) -> Option<u64> {
        (self.timed && self.admission.waiting() > 0).then_some(self.due)
    }

    pub(super) fn limits(&self) -> &Arc<Limits> {
        self.pace.limits()
    }

    pub(super) fn set_limits(&mut self, limits: Arc<Limits>) {
        let max_weight = limits.max_weight();
        self.refuse_waiters(ThrottleError::TooHeavy, |entry| {
            u64::from(entry.weight) > max_weight
        });
        // Whoever was called under the old limits must pass the new ones. Latest first, so that
        // each finds its place at the front of the line at once.
        let mut called = self.tickets(|entry| entry.item.stage != Stage::InLine);
        called.sort_unstable_by(|a, b| b.cmp(a));
        for ticket in called {
            self.send_back(ticket);
            self.wake(ticket);
        }
        if limits.is_paced() {
            self.become_timed();
        }
        if !matches!(limits.queue, Some(it) if matches!(it.overflow, Overflow::Block { .. })) {
            self.blocked_until = 0;
        }
        self.admission.set_limit(limits.max_concurrency);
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
        self.refuse_waiters(ThrottleError::Stopped, |_| true);
    }

    #[inline]
    pub(super) fn is_finished(&self) -> bool {
        self.closed && self.is_idle()
    }

    /// Whether a new throttle in this one's place would let no more through.
    pub(super) fn is_at_rest(&self) -> bool {
        let accepting = !self.closed && self.blocked_until <= self.pace.now();
        accepting && self.is_idle() && self.pace.is_replenished()
    }

    pub(super) fn stats(&self) -> Stats {
        Stats {
            waiting: self.waiting,
            running: self.running,
            started: self.started,
            refused: self.refused,
            reservoir: self.pace.reservoir(),
            paused_for: self.pace.pause_left(),
            stopped: self.closed,
            limits: Limits::clone(self.limits()),
        }
    }
}

/// The steps that those share.
impl State {
    #[inline]
    fn lets_in(&self, call: &Call) -> bool {
        !self.closed
            && self.blocked_until <= self.pace.now()
            && self.admission.has_turn(call.priority, call.weight)
            && self.pace.allows(call.weight, self.promised())
    }

    fn queue_or_refuse(&mut self, call: &Call, waker: Option<&Waker>) -> Turn {
        if self.closed {
            return Turn::Refused(ThrottleError::Stopped);
        }
        if call.weight > 1 && u64::from(call.weight) > self.limits().max_weight() {
            return Turn::Refused(ThrottleError::TooHeavy);
        }
        let Some(waker) = waker else {
            return Turn::Refused(ThrottleError::Busy);
        };
        if let Some(bound) = self.limits().queue {
            if self.admission.waiting() >= bound.max {
                // Those who wait only for the relay to reach them do not fill the queue.
                self.call_waiters(ALL);
                if self.lets_in(call) {
                    return Turn::Go;
                }
            }
            let full =
                self.admission.waiting() >= bound.max || self.blocked_until > self.pace.now();
            if full && !self.make_room(call, bound.overflow) {
                return Turn::Refused(ThrottleError::QueueFull);
            }
        }
        let ticket = self.enqueue(call, waker);
        self.call_waiters(0);
        Turn::Wait(ticket)
    }

    /// Whether a waiter had to give way to that call.
    fn make_room(&mut self, call: &Call, overflow: Overflow) -> bool {
        let least_urgent = self.admission.queue.least_urgent();
        let loser = match overflow {
            Overflow::RefuseNew => None,
            Overflow::DropOldest => least_urgent.filter(|(_, it)| it.priority >= call.priority),
            Overflow::DropLessUrgent => least_urgent.filter(|(_, it)| it.priority > call.priority),
            Overflow::Block { penalty } => {
                self.blocked_until = self.pace.now() + nanos(penalty);
                while let Some((ticket, _)) = self.admission.queue.first() {
                    self.refuse(ticket, ThrottleError::QueueFull);
                    self.note_if_idle();
                }
                None
            }
        };
        let Some((ticket, _)) = loser else {
            return false;
        };
        self.refuse(ticket, ThrottleError::QueueFull);
        true
    }

    fn enqueue(&mut self, call: &Call, waker: &Waker) -> Ticket {
        self.waiting += 1;
        self.events.send(Event::Queued);
        let waiter = Waiter {
            waker: Some(waker.clone()),
            stage: Stage::InLine,
        };
        (self.admission.queue).push(waiter, call.priority, call.weight)
    }

    /// Calls up to `quota` waiters, or one if no relay is under way, and sets `due`.
    #[inline]
    fn call_waiters(&mut self, quota: usize) {
        if self.admission.waiting() > 0 {
            self.call_from_line(quota);
        }
    }

    fn call_from_line(&mut self, quota: usize) {
        let mut quota = if self.timed { quota } else { ALL };
        self.due = NEVER;
        while let Some((ticket, weight)) = self.admission.next_in_turn() {
            let promised = self.promised();
            if !self.pace.allows(weight, promised) {
                self.due = (self.pace).wake_at(weight, promised, self.admission.waiting());
            } else if quota > 0 || self.called.calls == 0 {
                quota = quota.saturating_sub(1);
                self.call(ticket, weight);
                continue;
            }
            if self.called.calls > 0 {
                let since = self.stalled_since.unwrap_or(self.pace.now());
                self.due = self.due.min(since + nanos(PATIENCE));
            }
            break;
        }
    }

    fn call(&mut self, ticket: Ticket, weight: u32) {
        self.admission.queue.step_out(ticket);
        self.admission.occupy(weight);
        self.called.add(weight);
        self.entry(ticket).item.stage = Stage::Called { round: self.round };
        self.wake(ticket);
    }

    /// Takes a waiter out of line and takes back what it was given. Its stage is then stale.
    fn withdraw(&mut self, ticket: Ticket) {
        let entry = self.entry(ticket);
        let weight = entry.weight;
        match entry.item.stage {
            Stage::InLine => self.admission.queue.step_out(ticket),
            Stage::Called { round } => {
                self.admission.release(weight);
                if round == self.round {
                    self.called.remove(weight);
                }
            }
            Stage::AtParent => {
                self.admission.release(weight);
                self.at_parent.remove(weight);
            }
            Stage::Refused(_) => {}
        }
    }

    fn send_back(&mut self, ticket: Ticket) {
        self.withdraw(ticket);
        self.admission.queue.step_back(ticket);
        self.entry(ticket).item.stage = Stage::InLine;
    }

    fn refuse_waiters(&mut self, error: ThrottleError, chosen: impl Fn(&Entry<Waiter>) -> bool) {
        for ticket in self.tickets(chosen) {
            self.refuse(ticket, error);
            self.note_if_idle();
        }
    }

    fn refuse(&mut self, ticket: Ticket, error: ThrottleError) {
        self.withdraw(ticket);
        self.entry(ticket).item.stage = Stage::Refused(error);
        self.wake(ticket);
        self.waiting -= 1;
        self.count_refusal(error);
    }

    fn count_refusal(&mut self, error: ThrottleError) {
        self.refused += 1;
        self.events.send(Event::Refused(error));
    }

    /// Waiters start the timer when polled, and so far none has had to.
    fn become_timed(&mut self) {
        if !std::mem::replace(&mut self.timed, true) {
            for ticket in self.tickets(|_| true) {
                self.wake(ticket);
            }
        }
    }

    /// The chosen ones among those who still wait.
    fn tickets(&self, chosen: impl Fn(&Entry<Waiter>) -> bool) -> Vec<Ticket> {
        (self.admission.queue.iter())
            .filter(|(_, entry)| !matches!(entry.item.stage, Stage::Refused(_)) && chosen(entry))
            .map(|(ticket, _)| ticket)
            .collect()
    }

    fn remember_waker(&mut self, ticket: Ticket, waker: &Waker) {
        match &mut self.entry(ticket).item.waker {
            Some(known) => known.clone_from(waker),
            none => *none = Some(waker.clone()),
        }
    }

    fn wake(&mut self, ticket: Ticket) {
        let waker = self.entry(ticket).item.waker.take();
        self.wakeups.add(waker);
    }

    fn entry(&mut self, ticket: Ticket) -> &mut Entry<Waiter> {
        (self.admission.queue.get_mut(ticket)).expect("only a ticket's holder removes its entry")
    }

    fn promised(&self) -> Promised {
        self.called.and(self.at_parent)
    }

    fn is_idle(&self) -> bool {
        self.waiting == 0 && self.running == 0
    }

    #[inline]
    fn note_if_idle(&mut self) {
        if self.is_idle() {
            self.events.send(Event::Idle);
        }
    }
}
