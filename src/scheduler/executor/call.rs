//! One call of a job's code, from its first poll to its outcome.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use jiff::Timestamp;
use tokio::time::{Instant, Sleep};
use tracing::Span;

use super::attempt::{Attempt, Phase};
use super::context::{JobContext, JobFuture};
use super::shared::Executor;
use super::source::Start;
use crate::clock::alarm;
use crate::host::error::{Cancelled, drop_contained, panic_message};
use crate::scheduler::model::{Ending, NoRetry, StopReason};
use crate::scheduler::rules::finish::{self, ErrorKind, Exit};

const MAX_ERROR: usize = 8 << 10;

pub(super) struct Call<'a> {
    executor: &'a Executor,
    start: &'a Start,
    /// Made at the first poll.
    future: Option<JobFuture>,
    span: Span,
    started_at: Timestamp,
    started: Instant,
    timer: Option<Pin<Box<Sleep>>>,
    pub(super) has_waited: bool,
}

impl<'a> Call<'a> {
    pub(super) fn new(executor: &'a Executor, start: &'a Start, now: Instant) -> Self {
        Self {
            executor,
            start,
            future: None,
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
            // At shutdown, whoever waits for the run aborts it.
            (Some(stop), _) if stop.reason != StopReason::Shutdown => match attempt.is_blocking() {
                true => Poll::Pending,
                false => self.wait_until(stop.deadline, cx).map(|()| Exit::Dropped),
            },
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
        // The job's locks and children go before anyone hears that it has ended.
        drop_contained(self.future.take());
        let stopped = attempt.stop().map(|stop| stop.reason);
        if let (Exit::Error(error, ErrorKind::Ordinary), Some(_)) = (&exit, stopped) {
            reporter.erred_while_stopping(error);
        }
        let (outcome, retry_in) =
            finish::judge(exit, stopped, &attempt.job.settings, attempt.run.attempt);
        let (saved, output) = attempt.take_notes();
        let ending = Ending {
            outcome,
            started_at: self.started_at,
            duration: now - self.started,
            retry_in,
            saved,
            output,
        };
        attempt.reach(Phase::Ended);
        reporter.ended(&attempt.job.key, &attempt.run, &ending);
        ending
    }

    fn poll_job(&mut self, cx: &mut Context<'_>) -> Poll<Exit> {
        let _entered = self.span.enter();
        let users_code = || {
            let future = match &mut self.future {
                Some(future) => future,
                future => {
                    let Start { attempt, handler } = self.start;
                    let context = JobContext::of(attempt);
                    if self.executor.registrations.vetoes(&context) {
                        return Poll::Ready(Exit::Vetoed);
                    }
                    attempt.begin(self.started_at);
                    self.executor.reporter.started(attempt);
                    future.insert(handler(context))
                }
            };
            let result = ready!(future.as_mut().poll(cx));
            Poll::Ready(result.map_or_else(|error| exit_of(&error), |()| Exit::Ok))
        };
        catch_unwind(AssertUnwindSafe(users_code)).unwrap_or_else(|panic| {
            let text = format!("panicked: {}", panic_message(&*panic));
            Poll::Ready(Exit::Error(shorten(text), ErrorKind::Panic))
        })
    }

    fn wait_until(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        // A job that spends all its task's budget would keep the timer from ever being ready.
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
    let kind = if error.chain().any(|cause| cause.is::<NoRetry>()) {
        ErrorKind::NoRetry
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
