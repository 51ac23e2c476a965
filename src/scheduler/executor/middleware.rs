//! Code that runs around every attempt.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;

use super::attempt::Attempt;
use super::context::{Handler, JobContext, JobFuture};
use crate::clock::alarm;
use crate::host::error::panic_message;
use crate::scheduler::model::StopReason;

pub(crate) type Middleware = Arc<dyn Fn(JobContext, Next) -> JobFuture + Send + Sync>;

/// The rest of the [middleware](crate::scheduler::Scheduler::wrap), and then the job.
pub struct Next {
    /// Innermost first.
    pub(super) middleware: Vec<Middleware>,
    pub(super) handler: Handler,
}

/// How an attempt ended other than by returning, as middleware sees it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AttemptError {
    /// The job panicked, with this message.
    #[error("panicked: {0}")]
    Panicked(String),
    /// The job's timeout passed, whatever it returned afterwards.
    #[error("timed out")]
    TimedOut,
    /// The run was cancelled or interrupted, or replaced by the next tick.
    #[error("interrupted")]
    Interrupted,
}

impl Next {
    /// Runs the remaining middleware and the job. The error is the job's own, or an [`AttemptError`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the job's future.
    pub async fn run(mut self, context: JobContext) -> anyhow::Result<()> {
        if let Some(middleware) = self.middleware.pop() {
            return middleware(context, self).await;
        }
        let attempt = context.attempt.clone();
        let job = async {
            tokio::select! {
                biased;
                result = (self.handler)(context) => result,
                () = grace_is_over(&attempt) => Ok(()),
            }
        };
        let result = AssertUnwindSafe(job).catch_unwind().await;
        Err(match (attempt.stop().map(|stop| stop.reason), result) {
            (Some(StopReason::Timeout), _) => AttemptError::TimedOut,
            (Some(StopReason::Interrupt), _) => AttemptError::Interrupted,
            (_, Ok(result)) => return result,
            (_, Err(panic)) => AttemptError::Panicked(panic_message(&*panic).into()),
        })?
    }
}

async fn grace_is_over(attempt: &Attempt) {
    attempt.interrupted().await;
    let stop = attempt.stop().filter(|_| !attempt.is_blocking());
    alarm::or_never(stop.map(|stop| alarm::sleep_until(stop.deadline))).await;
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
