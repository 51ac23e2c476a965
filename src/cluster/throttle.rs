//! A rate and a concurrency limit that all nodes share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::gate::Gate;
use crate::clock::alarm::or_never;
use crate::host::lifetime::Lifetime;
use crate::retry::Retry;
use crate::scheduler::api::setup::Scheduler;
use crate::scheduler::executor::gate::{GateAnswer, GateLimits, GatePermit};
use crate::scheduler::model::SchedulerError;
use crate::throttle::call::{Call, Timeout};
use crate::throttle::error::ThrottleError;
use crate::throttle::handle::Throttle;
use crate::throttle::limits::Limits;
use crate::throttle::permit::Permit;
use crate::throttle::priority::Priority;

/// A throttle whose rate and concurrency hold for all nodes together. It is cheap to clone.
///
/// It is called like a [`Throttle`], but has no weights: a call heavier than 1 gets
/// [`ThrottleError::TooHeavy`], and every other call counts as 1. Priority orders the calls within one
/// node, and nodes take turns.
///
/// Callers that wait at the same time share a transaction. Calls wait while the database is unreachable
/// or not yet open, and get [`ThrottleError::Stopped`] once the host has stopped.
///
/// ```
/// use hostling::Host;
/// use hostling::cluster::ClusterThrottle;
/// use hostling::throttle::{Limits, Rate};
///
/// # #[tokio::main] async fn main() -> hostling::Result {
/// let mut host = Host::new();
/// let limits = Limits::new().max_concurrency(4).rate(Rate::per_second(10));
/// let api = ClusterThrottle::register(&host.scheduler(), "api", limits)?;
/// host.start().await?;
/// assert_eq!(api.run(async { 6 * 7 }).await?, 42);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "distributed rate limiter")]
pub struct ClusterThrottle {
    /// The same limits, applied to this node first, so that calls that cannot start never query the
    /// database.
    local: Throttle,
    queue: Arc<ClusterQueue>,
    lifetime: Lifetime,
}

struct ClusterQueue {
    /// Lets this node's callers ask one at a time, by priority.
    one_at_a_time: Throttle,
    gate: Gate,
}

/// Counts as a running call, on every node, until it is dropped.
#[must_use = "the call ends as soon as its permit is dropped"]
pub struct ClusterPermit {
    gate_permit: GatePermit,
    _local: Permit,
}

impl ClusterThrottle {
    /// A throttle that is shared with every node that registers this name. Jobs can use it too,
    /// through [`JobSpec::throttle`](crate::scheduler::JobSpec::throttle).
    ///
    /// `limits` may have a concurrency limit and a rate, and nothing else.
    pub fn register(
        scheduler: &Scheduler,
        name: impl Into<String>,
        limits: Limits,
    ) -> Result<Self, SchedulerError> {
        let name = name.into();
        let refuse = |problem: &dyn fmt::Display| {
            SchedulerError::InvalidSetup(format!("cluster throttle {name:?}: {problem}"))
        };
        if !limits.has_only_concurrency_and_rate() {
            return Err(refuse(
                &"only `max_concurrency` and `rate` can be cluster-wide",
            ));
        }
        let local = Throttle::new(limits.clone()).map_err(|error| refuse(&error))?;
        let one_at_a_time = Throttle::new(Limits::new().max_concurrency(1));
        let rule = GateLimits {
            limit: limits.max_concurrency,
            rate: limits.rate.map(|rate| rate.bucket()),
        };
        let queue = Arc::new(ClusterQueue {
            one_at_a_time: one_at_a_time.map_err(|error| refuse(&error))?,
            gate: Gate::new(&scheduler.engine, format!("throttle/{name}"), rule),
        });
        scheduler.register_throttle(&name, local.clone())?;
        let for_jobs = queue.clone();
        let gates = &scheduler.engine.executor.registrations.gates;
        let ask = move |tries| -> BoxFuture<'static, _> {
            let queue = for_jobs.clone();
            let never = GateAnswer::Wait(Duration::MAX);
            Box::pin(async move { queue.gate.try_acquire(tries).await.unwrap_or(never) })
        };
        gates.add("throttle", name, Arc::new(ask))?;
        Ok(Self {
            local,
            queue,
            lifetime: scheduler.engine.executor.lifetime.clone(),
        })
    }

    /// Waits for a permit, runs `work`, and gives back its output. If the node loses its lease, `work`
    /// is dropped and the error is [`ThrottleError::Lost`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future ends the call, whether it is waiting or running. A call that had not started
    /// may still have been charged to the rate limit.
    pub async fn run<F: Future>(&self, work: F) -> Result<F::Output, ThrottleError> {
        self.run_with(Call::new(), work).await
    }

    /// [`run`](Self::run) with a priority or timeouts, and the same cancel safety.
    pub async fn run_with<F: Future>(
        &self,
        call: impl Into<Call>,
        work: F,
    ) -> Result<F::Output, ThrottleError> {
        let call = call.into();
        let permit = self.acquire_with(call).await?;
        tokio::select! {
            biased;
            () = permit.lost() => Err(ThrottleError::Lost),
            output = work => Ok(output),
            () = or_never(call.run_timeout.map(elapse)) => Err(ThrottleError::RunTimeout),
        }
    }

    /// Waits for a permit. The call counts as running until the permit is dropped.
    ///
    /// # Cancel safety
    ///
    /// As for [`run`](Self::run).
    pub async fn acquire(&self) -> Result<ClusterPermit, ThrottleError> {
        self.acquire_with(Call::new()).await
    }

    /// [`acquire`](Self::acquire) with a priority or a wait timeout, and the same cancel safety.
    pub async fn acquire_with(
        &self,
        call: impl Into<Call>,
    ) -> Result<ClusterPermit, ThrottleError> {
        let call = call.into();
        if call.weight > 1 {
            return Err(ThrottleError::TooHeavy);
        }
        let enter = async {
            let _local = self.local.acquire_with(call.priority).await?;
            self.local.note_wait();
            let gate_permit = self.queue.clone().enter(call.priority).await?;
            Ok(ClusterPermit {
                gate_permit,
                _local,
            })
        };
        tokio::select! {
            biased;
            () = self.lifetime.stopped() => Err(ThrottleError::Stopped),
            permit = enter => permit,
            () = or_never(call.wait_timeout.map(elapse)) => Err(ThrottleError::WaitTimeout),
        }
    }

    /// Like [`Throttle::retry`]. An attempt that loses its permit is retried too.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the attempt under way, and makes no more.
    pub async fn retry<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        retry: Retry,
        attempt: impl FnMut() -> F,
    ) -> Result<Result<T, E>, ThrottleError> {
        self.retry_with(Call::new(), retry, attempt).await
    }

    /// [`retry`](Self::retry) with a priority or timeouts for each attempt, and the same cancel
    /// safety.
    pub async fn retry_with<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        call: impl Into<Call>,
        retry: Retry,
        attempt: impl FnMut() -> F,
    ) -> Result<Result<T, E>, ThrottleError> {
        let call = call.into();
        let attempt = Mutex::new(attempt);
        let start = || attempt.lock()();
        self.local
            .repeat(retry, || self.run_with(call, async { start().await }))
            .await
    }
}

/// Waits for the timeout, which starts when this future is first polled.
async fn elapse(timeout: Timeout) {
    timeout.start().await;
}

impl ClusterQueue {
    async fn enter(self: Arc<Self>, priority: Priority) -> Result<GatePermit, ThrottleError> {
        let _waiting = self.gate.join_waiters();
        let gate_permit = self
            .one_at_a_time
            .run_with(priority, self.gate.acquire())
            .await?;
        gate_permit.ok_or(ThrottleError::Stopped)
    }
}

impl ClusterPermit {
    /// Waits until the node cannot renew its lease. The work should stop then: soon afterwards its
    /// permit goes to another node.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn lost(&self) {
        self.gate_permit.lost.cancelled().await;
    }
}

impl fmt::Debug for ClusterThrottle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ClusterThrottle").field(&self.local).finish()
    }
}

impl fmt::Debug for ClusterPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterPermit").finish_non_exhaustive()
    }
}
