//! One call's progress through a throttle and its ancestors, until it starts.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use tokio::runtime::Handle;
use tokio::task::coop;

use super::call::{Call, Timeout};
use super::error::ThrottleError;
use super::holder;
use super::queue::Ticket;
use super::report::Event;
use super::shared::SharedThrottle;
use super::state::{NextStep, ThrottleState};
use super::timer_task::TimerTask;
use crate::clock::alarm::Alarm;

type StartPoll = Poll<Result<(), ThrottleError>>;

/// A call's place in one throttle, given up when dropped.
#[derive(Debug)]
pub(super) struct QueuePosition<'a> {
    shared: &'a Arc<SharedThrottle>,
    ticket: Option<Ticket>,
    at_parent: Option<Box<QueuePosition<'a>>>,
}

impl<'a> QueuePosition<'a> {
    #[inline]
    pub(super) fn new(shared: &'a Arc<SharedThrottle>) -> Self {
        Self {
            shared,
            ticket: None,
            at_parent: None,
        }
    }

    /// Starts the call at every level, or at none. After `Ok`, the caller must later call
    /// [`SharedThrottle::finish`]. Without a waker, the answer is never `Pending`.
    #[inline]
    pub(super) fn try_start(&mut self, call: &Call, waker: Option<&Waker>) -> StartPoll {
        let shared = self.shared;
        let mut needs_timer = None;
        let outcome = shared.update(|state, timers| {
            if self.ticket.is_some() || !state.is_sure_to_queue(call) {
                state.advance(shared.stopwatch.now());
            }
            let outcome = self.take_turn(state, call, waker);
            if outcome.is_pending() && state.due().is_some() {
                let runtime = Handle::current();
                needs_timer = timers.register(runtime.id()).then_some(runtime);
            }
            outcome
        });
        if let Some(runtime) = needs_timer {
            TimerTask::spawn(Arc::clone(shared), &runtime);
        }
        outcome
    }

    #[inline]
    fn take_turn(
        &mut self,
        state: &mut ThrottleState,
        call: &Call,
        waker: Option<&Waker>,
    ) -> StartPoll {
        let turn = match self.ticket.zip(waker) {
            Some((ticket, waker)) => state.check(ticket, call, waker),
            None => state.arrive(call, waker),
        };
        match turn {
            NextStep::Go => {
                if let Some(parent) = &self.shared.parent {
                    ready!(self.pass_parent(parent, state, call, waker))?;
                }
                state.start(self.ticket.take(), call.weight);
                Poll::Ready(Ok(()))
            }
            NextStep::Wait(ticket) => {
                (self.ticket, self.at_parent) = (Some(ticket), None);
                Poll::Pending
            }
            NextStep::Refused(error) => {
                (self.ticket, self.at_parent) = (None, None);
                Poll::Ready(Err(error))
            }
        }
    }

    /// Runs under the child's lock, so that the child's limits still allow the start if the
    /// parent's do.
    fn pass_parent(
        &mut self,
        parent: &'a Arc<SharedThrottle>,
        state: &mut ThrottleState,
        call: &Call,
        waker: Option<&Waker>,
    ) -> StartPoll {
        let mut position =
            (self.at_parent.take()).map_or_else(|| QueuePosition::new(parent), |boxed| *boxed);
        let outcome = position.try_start(call, waker);
        match (outcome, waker) {
            (Poll::Pending, Some(waker)) => {
                self.ticket = Some(state.wait_at_parent(self.ticket, call, waker));
                self.at_parent = Some(Box::new(position));
            }
            (Poll::Ready(Ok(())), _) => state.advance(self.shared.stopwatch.now()),
            _ => {
                if let Some(ticket) = self.ticket.take() {
                    state.leave(ticket);
                }
            }
        }
        outcome
    }

    fn leave(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.at_parent = None;
            self.shared.update(|state, _| state.leave(ticket));
        }
    }
}

impl Drop for QueuePosition<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.ticket.is_some() {
            self.leave();
        }
    }
}

/// A call on its way to its start, with its timeouts.
#[derive(Debug)]
pub(super) struct PendingCall<'a> {
    position: QueuePosition<'a>,
    pub(super) call: Call,
    /// Boxed, because most calls have no timeout and many may wait.
    alarm: Option<Box<Alarm>>,
}

impl<'a> PendingCall<'a> {
    #[inline]
    pub(super) fn new(shared: &'a Arc<SharedThrottle>, call: Call) -> Self {
        Self {
            position: QueuePosition::new(shared),
            call,
            alarm: None,
        }
    }

    pub(super) fn shared(&self) -> &'a Arc<SharedThrottle> {
        self.position.shared
    }

    /// After `Ok`, the caller must later call [`SharedThrottle::finish`].
    #[inline]
    pub(super) fn poll_start(&mut self, cx: &mut Context<'_>) -> StartPoll {
        // A loop that never has to wait must still let other tasks run.
        let budget = ready!(coop::poll_proceed(cx));
        let outcome = self.position.try_start(&self.call, Some(cx.waker()));
        if outcome.is_ready() {
            budget.made_progress();
            self.alarm = None;
            return outcome;
        }
        holder::note_wait(self.position.shared);
        self.set_alarm(self.call.wait_timeout);
        let error = ready!(self.poll_alarm(cx, ThrottleError::WaitTimeout));
        self.position.leave();
        Poll::Ready(Err(error))
    }

    /// Starts `timeout` now, unless a timeout is already running.
    #[inline]
    pub(super) fn set_alarm(&mut self, timeout: Option<Timeout>) {
        if let (Some(timeout), None) = (timeout, &self.alarm) {
            self.alarm = Some(Box::new(timeout.start()));
        }
    }

    pub(super) fn poll_alarm(
        &mut self,
        cx: &mut Context<'_>,
        error: ThrottleError,
    ) -> Poll<ThrottleError> {
        let Some(alarm) = &mut self.alarm else {
            return Poll::Pending;
        };
        ready!(Pin::new(alarm).poll(cx));
        self.alarm = None;
        self.shared().announce(Event::TimedOut(error));
        Poll::Ready(error)
    }
}
