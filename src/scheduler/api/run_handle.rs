//! Waiting for a run to finish.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::deadlocks;
use crate::host::current_call;
use crate::scheduler::engine::Engine;
use crate::scheduler::executor::lending::{Current, Parent};
use crate::scheduler::executor::shared::Executor;
use crate::scheduler::model::{Outcome, Result, RunId, SchedulerError};
use crate::scheduler::store::backend::{Backend, Receipt};

/// Time for the ending of a run that has just returned to be committed.
const COMMIT_GRACE: Duration = Duration::from_secs(1);
const START_UP_CHECK: Duration = Duration::from_secs(1);
/// How long a task that is waiting for a run has to get its host started by other means.
const START_UP_PATIENCE: Duration = Duration::from_secs(10);

/// A run that was requested. Dropping the handle leaves the run as it is.
#[derive(Clone)]
pub struct RunHandle {
    pub(super) engine: Arc<Engine>,
    pub(super) receipt: Receipt,
    /// The attempt that got it.
    pub(super) parent: Option<Parent>,
}

impl RunHandle {
    /// The run.
    pub fn id(&self) -> RunId {
        self.receipt.id
    }

    /// Whether the request's idempotency key or unique key was known, so that this is an earlier
    /// request's run.
    pub fn is_duplicate(&self) -> bool {
        self.receipt.is_duplicate
    }

    /// Waits for the run to finish, on whichever node it runs.
    ///
    /// If this host shuts down first, a run in memory ends as [`Outcome::Cancelled`]. A run in a
    /// database stays there, and the wait ends with [`SchedulerError::ShutDown`].
    ///
    /// Runs begin once the host has started. So a wait for one that only this host could begin ends
    /// with [`SchedulerError::InvalidSetup`] if it is holding that up: in a service's `start`, and
    /// after ten seconds in an `execute` that has yet to say it is ready, or in the task that made
    /// the host and has yet to start it.
    ///
    /// A job that waits lends out its slot under the process's limit, and keeps its other limits.
    /// If the run cannot end until the job's own run has, the error is
    /// [`SchedulerError::WouldDeadlock`]. The job's wait ends with `ShutDown` when its token fires.
    /// A task that it has spawned [may lend that slot too](crate::scheduler::JobContext::scheduler).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn outcome(&self) -> Result<Outcome, SchedulerError> {
        if let Some(outcome) = self.first_outcome().filter(|it| !it.is_failure()) {
            return Ok(outcome.clone());
        }
        let Some(waiter) = Current::get().or_else(|| self.parent.as_ref()?.as_lender()) else {
            let host = &self.engine.executor.lifetime;
            if self.engine.is_client || !current_call::may_hold_up_start_up(host) {
                return self.wait().await;
            }
            return tokio::select! {
                outcome = self.wait() => outcome,
                Some(error) = Box::pin(self.needs_start_up()) => Err(error),
            };
        };
        let awaited = (self.id(), self.engine.clone() as _);
        let watch = |executor: &Executor| deadlocks::watch(executor.owner.clone());
        Box::pin(waiter.lend_during(awaited, self.wait(), watch)).await
    }

    /// Ends with an error if the caller keeps the run from beginning. Another node that could begin
    /// it may yet die.
    async fn needs_start_up(&self) -> Option<SchedulerError> {
        let (id, store) = (self.id(), self.engine.store_of_run(self.id()));
        let host = &self.engine.executor.lifetime;
        let waiter = if current_call::holds_up_start_up(host) {
            "a `start`"
        } else {
            sleep(START_UP_PATIENCE).await;
            "the task that has yet to start the host, or to say that its service is ready,"
        };
        while current_call::may_hold_up_start_up(host) {
            if matches!(store.waits_for_start_up(id).await, Ok(true)) {
                return Some(SchedulerError::InvalidSetup(format!(
                    "run {id} begins once every service has started, so {waiter} cannot await it; \
                     await it afterwards, or in a task of its own"
                )));
            }
            sleep(START_UP_CHECK).await;
        }
        None
    }

    fn first_outcome(&self) -> Option<&Outcome> {
        self.receipt.outcome.as_ref()?.get()
    }

    async fn wait(&self) -> Result<Outcome> {
        if let Some(first) = self.first_outcome() {
            // It may have been retried since.
            let latest = self.engine.memory.outcome(self.id()).await;
            return Ok(latest.unwrap_or_else(|_| first.clone()));
        }
        if let Some(outcome) = &self.receipt.outcome {
            return Ok(outcome.wait().await.clone());
        }
        tokio::select! {
            biased;
            outcome = self.engine.store_of_run(self.id()).outcome(self.id()) => outcome,
            last_check = Box::pin(self.left_behind()) => last_check.ok_or(SchedulerError::ShutDown),
        }
    }

    /// Ends when this host will do no more for the run. A request handler that went on waiting would
    /// keep its server from stopping until the deadline.
    async fn left_behind(&self) -> Option<Outcome> {
        let (id, store) = (self.id(), self.engine.store_of_run(self.id()));
        // All waits count from one moment, or those made in turn would each take the grace.
        let mut over_at = *self.engine.drained.wait().await;
        // A built-in service's run has until that service's turn to stop.
        let mut here = self.engine.attempts(|attempt| attempt.run.id == id);
        if !here.is_empty() {
            self.engine.executor.wait_for(&mut here).await;
            over_at = Instant::now();
        }
        sleep_until(over_at + COMMIT_GRACE).await;
        timeout(COMMIT_GRACE, store.peek_outcome(id)).await.ok()?
    }
}

impl fmt::Debug for RunHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunHandle")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
