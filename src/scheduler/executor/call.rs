//! One call of a job's code, from its first poll to its outcome.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, Sleep};
use tracing::Span;

use super::attempt::{Attempt, AttemptPhase};
use super::context::{JobContext, JobFuture, Owner};
use super::event::FailureDetails;
use super::middleware::{AttemptError, Next};
use super::shared::Executor;
use super::source::Start;
use crate::clock::alarm;
use crate::host::error::{Cancelled, drop_contained, panic_message};
use crate::scheduler::model::{Ending, NoRetry, Outcome, Snooze, StopReason};
use crate::scheduler::rules::admit::RunSlot;
use crate::scheduler::rules::finish::{self, ErrorKind, Exit};

const MAX_ERROR: usize = 8 << 10;
/// Extra time for middleware to finish after the job is dropped at the end of its grace period.
const MIDDLEWARE_GRACE: Duration = Duration::from_secs(1);

pub(super) struct JobCall<'a> {
    executor: &'a Executor,
    owner: &'a Owner,
    start: &'a Start,
    slot: RunSlot,
    /// Made at the first poll.
    future: Option<JobFuture>,
    has_middleware: bool,
    error: Option<anyhow::Error>,
    span: Span,
    started_at: Timestamp,
    started: Instant,
    timer: Option<Pin<Box<Sleep>>>,
    pub(super) has_waited: bool,
}

impl<'a> JobCall<'a> {
    pub(super) fn new(
        executor: &'a Executor,
        owner: &'a Owner,
        start: &'a Start,
        slot: RunSlot,
        now: Instant,
    ) -> Self {
        Self {
            executor,
            owner,
            start,
            slot,
            future: None,
            has_middleware: false,
            error: None,
            span: executor.reporter.span(&start.attempt),
            started_at: executor.clock.now(),
            started: now,
            timer: None,
            has_waited: false,
        }
    }

    /// Polls the job, and enforces its timeout and deadline.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Exit> {
        if let Poll::Ready(exit) = self.poll_job(cx) {
            return Poll::Ready(exit);
        }
        self.has_waited = true;
        let attempt: &Attempt = &self.start.attempt;
        attempt.watch(cx.waker());
        match (attempt.stop(), attempt.job.settings.timeout) {
            (Some(stop), _) if stop.is_abort => Poll::Ready(Exit::Dropped),
            // At shutdown, the code that waits for the run enforces the deadline, by aborting the run.
            (Some(stop), _) if stop.reason != StopReason::Shutdown => {
                let more = MIDDLEWARE_GRACE * u32::from(self.has_middleware);
                match attempt.is_blocking() {
                    true => Poll::Pending,
                    false => (self.wait_until(stop.deadline + more, cx)).map(|()| Exit::Dropped),
                }
            }
            (_, Some(timeout)) => {
                ready!(self.wait_until(alarm::deadline(self.started, timeout), cx));
                // This wakes the task, so the job sees its token even with no grace period.
                attempt.interrupt(StopReason::Timeout);
                Poll::Pending
            }
            _ => Poll::Pending,
        }
    }

    pub(super) fn end(mut self, exit: Exit, now: Instant) -> Ending {
        let (attempt, reporter) = (&self.start.attempt, &self.executor.reporter);
        let _entered = self.span.enter();
        // Drop the future first, so that its locks and child processes are gone before the end is
        // reported.
        drop_contained(self.future.take());
        let stopped = attempt.stop().map(|stop| stop.reason);
        if let (Exit::Error(error, ErrorKind::Ordinary), Some(_)) = (&exit, stopped) {
            reporter.erred_while_stopping(error);
        }
        let holds_partition = matches!(exit, Exit::Snoozed(it) if it.holds_partition);
        let (outcome, retry_in) =
            finish::judge(exit, stopped, &attempt.job.settings, attempt.run.attempt);
        let data = attempt.take_data();
        let ending = Ending {
            holds_partition: holds_partition && outcome == Outcome::Snoozed,
            result: data.result.filter(|_| outcome.is_success()),
            outcome,
            started_at: self.started_at,
            duration: now - self.started,
            retry_in,
            saved: data.saved,
            output: data.output,
        };
        attempt.reach(AttemptPhase::Ended);
        let details = || Arc::new(FailureDetails::of(attempt, self.error.take()));
        let details = ending.outcome.is_failure().then(details);
        reporter.ended(&attempt.job.key, &attempt.run, &ending, details.as_ref());
        drop_contained((details, self.error));
        ending
    }

    fn poll_job(&mut self, cx: &mut Context<'_>) -> Poll<Exit> {
        let _entered = self.span.enter();
        let users_code = || {
            let future = match &mut self.future {
                Some(future) => future,
                future => {
                    let Start { attempt, handler } = self.start;
                    let context = JobContext {
                        attempt: attempt.clone(),
                        owner: self.owner.clone(),
                        slot: Some(self.slot),
                    };
                    let hooks = &self.executor.registrations;
                    if hooks.vetoes.all().iter().any(|veto| veto(&context)) {
                        return Poll::Ready(Exit::Vetoed);
                    }
                    attempt.begin(self.started_at);
                    self.executor.reporter.started(attempt);
                    let mut middleware = hooks.middleware.all();
                    middleware.reverse();
                    self.has_middleware = !middleware.is_empty();
                    future.insert(match middleware.pop() {
                        None => handler(context),
                        Some(outermost) => {
                            let handler = handler.clone();
                            outermost(
                                context,
                                Next {
                                    middleware,
                                    handler,
                                },
                            )
                        }
                    })
                }
            };
            self.error = ready!(future.as_mut().poll(cx)).err();
            Poll::Ready(self.error.as_ref().map_or(Exit::Ok, exit_of))
        };
        catch_unwind(AssertUnwindSafe(users_code)).unwrap_or_else(|panic| {
            let error = AttemptError::Panicked(panic_message(&*panic).into());
            Poll::Ready(exit_of(self.error.insert(error.into())))
        })
    }

    fn wait_until(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        // Check the clock too: the timer is never ready if the job uses up the task's tokio coop budget.
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        let timer = self
            .timer
            .get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if timer.deadline() != deadline {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(cx)
    }
}

pub(super) fn exit_of(error: &anyhow::Error) -> Exit {
    if let Some(&snooze) = error.downcast_ref::<Snooze>() {
        return Exit::Snoozed(snooze);
    }
    let kind = if error.chain().any(|cause| cause.is::<NoRetry>()) {
        ErrorKind::NoRetry
    } else if let Some(AttemptError::Panicked(_)) = error.downcast_ref() {
        ErrorKind::Panic
    } else if Cancelled::caused(error) {
        ErrorKind::GaveUp
    } else {
        ErrorKind::Ordinary
    };
    Exit::Error(shorten(format!("{error:#}")), kind)
}

fn shorten(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_ERROR));
    text.shrink_to_fit();
    text
}
