//! One call of a job's code, from its first poll to its outcome.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::{Instant, Sleep};
use tracing::Span;

use super::ledger::Ended;
use super::toolkit::Toolkit;
use crate::clock::alarm;
use crate::host::error::{Cancelled, drop_contained, panic_message};
use crate::scheduler::job::context::JobContext;
use crate::scheduler::job::handler::{Handler, NoRetry};
use crate::scheduler::report::Reporter;
use crate::scheduler::run::live::{Ending, Flag, Run, StopReason};
use crate::scheduler::run::record::Outcome;

const MAX_ERROR: usize = 8 << 10;

pub(super) struct Attempt {
    run: Arc<Run>,
    future: Option<BoxFuture<'static, anyhow::Result<()>>>,
    span: Span,
    started_at: Timestamp,
    started: Instant,
    timer: Option<Pin<Box<Sleep>>>,
}

/// How the job's code left off.
pub(super) enum Exit {
    Returned(anyhow::Result<()>),
    Vetoed,
    /// It was still pending at its deadline.
    Overdue,
}

impl Attempt {
    pub(super) fn new(
        run: Arc<Run>,
        started_at: Timestamp,
        started: Instant,
        reporter: &Reporter,
    ) -> Self {
        run.note_start(started_at);
        Self {
            span: reporter.span(&run),
            run,
            future: None,
            started_at,
            started,
            timer: None,
        }
    }

    /// Asks the veto hook, calls the job, and polls it once with no waker. Most jobs end here, and
    /// are spared a task.
    pub(super) fn begin(
        &mut self,
        handler: &Handler,
        toolkit: &Toolkit,
        reporter: &Reporter,
    ) -> Poll<Exit> {
        let _entered = self.span.enter();
        let context = JobContext {
            run: self.run.clone(),
        };
        guarded(|| {
            if toolkit.vetoes(&context) {
                return Poll::Ready(Exit::Vetoed);
            }
            self.run.mark(Flag::Started);
            reporter.started(&self.run);
            let future = self.future.insert(handler(context));
            let mut no_task = Context::from_waker(Waker::noop());
            future.as_mut().poll(&mut no_task).map(Exit::Returned)
        })
    }

    /// Polls it once more with no waker.
    pub(super) fn resume(&mut self) -> Poll<Exit> {
        self.poll_job(&mut Context::from_waker(Waker::noop()))
    }

    /// Polls the job, and enforces its timeout and deadline.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Exit> {
        if let Poll::Ready(exit) = self.poll_job(cx) {
            return Poll::Ready(exit);
        }
        self.run.watch(cx.waker());
        if self.run.is(Flag::Aborted) {
            return Poll::Ready(Exit::Overdue);
        }
        // At shutdown, whoever waits for the run aborts it.
        let stop = self
            .run
            .stop()
            .filter(|stop| stop.reason != StopReason::Shutdown);
        match (stop, self.run.job().settings.timeout) {
            (Some(stop), _) if !self.run.is(Flag::Blocking) => {
                self.wait_until(stop.deadline, cx).map(|()| Exit::Overdue)
            }
            (None, Some(timeout)) => {
                ready!(self.wait_until(alarm::deadline(self.started, timeout), cx));
                // This wakes the task, so the job sees its token even with no grace period.
                self.run.interrupt(StopReason::Timeout);
                Poll::Pending
            }
            _ => Poll::Pending,
        }
    }

    pub(super) fn end(mut self, exit: Exit, now: Instant, reporter: &Reporter) -> Ended {
        let entered = self.span.enter();
        // The job's locks and children go before anyone hears that it has ended.
        drop_contained(self.future.take());
        let run = self.run;
        let (outcome, may_retry) = judge(exit, run.stop().map(|stop| stop.reason));
        let retry = &run.job().settings.retry;
        let (saved, output) = run.take_notes();
        let ending = Ending {
            outcome,
            started_at: self.started_at,
            duration: now - self.started,
            retry_in: may_retry
                .then(|| retry.delay_after(run.ticket.attempt))
                .flatten(),
            saved,
            output,
        };
        reporter.log_ending(&run, &ending);
        drop(entered);
        run.mark(Flag::Ended);
        reporter.ended(&run, &ending);
        Ended {
            run,
            ending: Some(ending),
        }
    }

    fn poll_job(&mut self, cx: &mut Context<'_>) -> Poll<Exit> {
        let _entered = self.span.enter();
        let future = self.future.as_mut();
        guarded(|| future.map_or(Poll::Pending, |it| it.as_mut().poll(cx).map(Exit::Returned)))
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

/// The outcome, and whether it may be retried.
fn judge(exit: Exit, stopped: Option<StopReason>) -> (Outcome, bool) {
    match (exit, stopped) {
        (Exit::Vetoed, _) => (Outcome::Vetoed, false),
        (_, Some(StopReason::Timeout)) => (Outcome::TimedOut, true),
        (_, Some(StopReason::Interrupt)) => (Outcome::Interrupted, false),
        (Exit::Overdue, _) => (Outcome::Cancelled, false),
        (Exit::Returned(Ok(())), _) => (Outcome::Succeeded, false),
        (Exit::Returned(Err(error)), Some(StopReason::Shutdown)) if Cancelled::caused(&error) => {
            (Outcome::Cancelled, false)
        }
        (Exit::Returned(Err(error)), _) => {
            let mut text = format!("{error:#}");
            text.truncate(text.floor_char_boundary(MAX_ERROR));
            text.shrink_to_fit();
            (
                Outcome::Failed(text),
                !error.chain().any(|cause| cause.is::<NoRetry>()),
            )
        }
    }
}

fn guarded(users_code: impl FnOnce() -> Poll<Exit>) -> Poll<Exit> {
    catch_unwind(AssertUnwindSafe(users_code)).unwrap_or_else(|panic| {
        let message = panic_message(&*panic);
        Poll::Ready(Exit::Returned(Err(anyhow::anyhow!("panicked: {message}"))))
    })
}
