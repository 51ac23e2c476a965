//! Waiting for a run to finish.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::deadlocks;
use crate::host::current_call;
use crate::logging;
use crate::scheduler::engine::Engine;
use crate::scheduler::executor::lending::{Current, Parent};
use crate::scheduler::executor::shared::Executor;
use crate::scheduler::model::{Outcome, Result, RunId, SchedulerError};
use crate::scheduler::store::backend::{Backend, Receipt};

/// Time for the ending of a run that has just returned to be committed.
const COMMIT_GRACE: Duration = Duration::from_secs(1);
const START_UP_CHECK: Duration = Duration::from_secs(1);
/// How long a run may be awaited before its host has started, without a warning.
const START_UP_PATIENCE: Duration = Duration::from_secs(5);

/// A run that was requested. Dropping the handle leaves the run as it is.
#[derive(Clone)]
pub struct RunHandle {
    pub(super) engine: Arc<Engine>,
    pub(super) receipt: Receipt,
    /// The attempt that obtained this handle, if a job did.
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
    /// A service's `start` cannot await a run that only this host could begin, since that waits for
    /// the host to start: the error is [`SchedulerError::InvalidSetup`]. Any other wait from before the
    /// start lasts until then, and is warned of after five seconds.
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
            let is_early = !self.engine.is_client && !self.engine.executor.lifetime.is_started();
            // Only a runtime has timers, and a run in memory may be awaited outside one.
            if !is_early || Handle::try_current().is_err() {
                return self.wait().await;
            }
            return tokio::select! {
                outcome = self.wait() => outcome,
                Some(error) = Box::pin(self.watch_start_up()) => Err(error),
            };
        };
        let awaited = (self.id(), self.engine.clone() as _);
        let watch = |executor: &Executor| deadlocks::watch(executor.owner.clone());
        Box::pin(waiter.lend_during(awaited, self.wait(), watch)).await
    }

    /// Returns an error if the caller is blocking the start-up that the run waits for. Other callers
    /// only get a warning, since they may be blocking it too, or another task may be starting the
    /// host.
    async fn watch_start_up(&self) -> Option<SchedulerError> {
        let (id, store) = (self.id(), self.engine.store_of_run(self.id()));
        let host = &self.engine.executor.lifetime;
        let holds_up = current_call::holds_up_start_up(host);
        if !holds_up {
            sleep(START_UP_PATIENCE).await;
        }
        // Keep checking: another node that could begin the run may yet die.
        while !matches!(store.waits_for_start_up(id).await, Ok(true)) {
            if host.is_started() {
                return None;
            }
            sleep(START_UP_CHECK).await;
        }
        let problem = format!("run {id} begins once every service has started");
        if holds_up {
            return Some(SchedulerError::InvalidSetup(format!(
                "{problem}, so a `start` cannot await it; await it in `execute`, once the service is ready"
            )));
        }
        self.engine.early_wait.call_once(|| {
            logging::warn_even_during_set_up(&format!(
                "{problem}, and is awaited already; if the host's start is waiting for that, \
                 await it later: after `Host::start`, or in an `execute` that is ready"
            ));
        });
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
        // All waits count from the same instant, or successive waits would each take `COMMIT_GRACE`.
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
