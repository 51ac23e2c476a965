//! Waiting for a run to finish.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::scheduler::engine::Engine;
use crate::scheduler::executor::lending::Current;
use crate::scheduler::executor::shared::Blocks;
use crate::scheduler::model::{Outcome, Result, RunId, RunInfo, SchedulerError, WaitReason};
use crate::scheduler::rules::limits::job_room;
use crate::scheduler::rules::partition::PartitionPolicy;
use crate::scheduler::store::backend::{Backend, Detail, Receipt};

/// Time for the ending of a run that has just returned to be committed.
const COMMIT_GRACE: Duration = Duration::from_secs(1);
/// How often a job that waits looks at whether its own limits are in the way.
const DEADLOCK_CHECK: Duration = Duration::from_secs(1);
const LOOK_GAP: Duration = Duration::from_millis(50);

/// A run that was requested. Dropping the handle leaves the run as it is.
#[derive(Clone)]
pub struct RunHandle {
    pub(super) engine: Arc<Engine>,
    pub(super) receipt: Receipt,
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
    /// A job that waits lends out its place under the process's limit, and keeps its other limits.
    /// If those keep the run from starting, or it comes after the job's own run, the error is [`SchedulerError::WouldDeadlock`]. Its
    /// wait ends with `ShutDown` when its token fires.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn outcome(&self) -> Result<Outcome, SchedulerError> {
        if let Some(outcome) = self.first_outcome().filter(|it| !it.is_failure()) {
            return Ok(outcome.clone());
        }
        let Some(waiter) = Current::get() else {
            return self.wait().await;
        };
        let wait = async {
            tokio::select! {
                biased;
                outcome = self.wait() => outcome,
                () = Box::pin(self.deadlocked(&waiter)) => Err(SchedulerError::WouldDeadlock(self.id())),
            }
        };
        let outcome = Box::pin(waiter.lend_during(wait)).await;
        outcome.unwrap_or(Err(SchedulerError::ShutDown))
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
            last_look = Box::pin(self.left_behind()) => last_look.ok_or(SchedulerError::ShutDown),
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

    /// Ends if the run cannot start until `waiter` has ended.
    async fn deadlocked(&self, waiter: &Current) {
        let (own, run) = (&waiter.attempt.job.settings, &waiter.attempt.run);
        if run.id == self.id() {
            return;
        }
        let has_limits =
            own.max_concurrency.is_some() || own.throttle.is_some() || run.partition.is_some();
        if !has_limits && waiter.has_lent() {
            // It looks only once, but so may thousands of others.
            sleep((LOOK_GAP * waiter.waiting_runs() as u32).mul_f64(fastrand::f64())).await;
        }
        // Twice in a row, since another node may be just about to take a run that has become ready.
        let mut findings = 0;
        while findings < 2 {
            sleep(DEADLOCK_CHECK).await;
            let store = self.engine.store_of_run(self.id());
            let awaited = store.runs(&[self.id()], Detail::Summary).await;
            let Some(awaited) = awaited.ok().and_then(|mut found| found.pop()) else {
                continue;
            };
            if awaited.after.contains(&run.id) {
                return;
            } else if !has_limits && waiter.has_lent() {
                std::future::pending().await
            }
            let blocks = self.blocked_by(waiter, awaited).await.unwrap_or_default();
            let is_stuck = waiter.is_deadlocked(blocks)
                || (blocks.job && self.is_limit_all_waiting(waiter, blocks).await);
            findings = if is_stuck { findings + 1 } else { 0 };
        }
    }

    /// Whether its job's limit or its partition's is all held by runs that wait like this one,
    /// counting other nodes'.
    async fn is_limit_all_waiting(&self, waiter: &Current, blocks: Blocks) -> bool {
        let job = &waiter.attempt.job.settings;
        let partition_limit =
            (PartitionPolicy::of(job).max_concurrency).filter(|_| blocks.partition);
        if job.max_concurrency.or(partition_limit).is_none() {
            return false;
        }
        let (store, own) = (self.engine.store_of_run(self.id()), waiter.attempt.run.id);
        let counts = store.count_self_blocked(own, self.id(), DEADLOCK_CHECK * 3 / 2);
        counts.await.is_ok_and(|(of_job, of_partition)| {
            job_room(job.max_concurrency, of_job).min(job_room(partition_limit, of_partition)) == 0
        })
    }

    /// Which of the waiter's limits the run has yet to pass. If it lacks a place, it gets the waiter's.
    async fn blocked_by(&self, waiter: &Current, awaited: RunInfo) -> Option<Blocks> {
        let (store, own) = (self.engine.store_of_run(self.id()), &waiter.attempt.job);
        match awaited.waiting_for? {
            WaitReason::Time => return None,
            WaitReason::FreePlace => waiter.lend_now(),
            _ => {}
        }
        let throttle = store.job(&awaited.job).await.ok()??.throttle;
        let partition = awaited
            .partition
            .as_deref()
            .filter(|_| awaited.job == own.key);
        Some(Blocks {
            job: awaited.job == own.key,
            partition: partition.is_some() && partition == waiter.attempt.run.partition(),
            throttle: throttle.is_some() && throttle == own.settings.throttle,
        })
    }
}

impl fmt::Debug for RunHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunHandle")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
