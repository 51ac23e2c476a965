//! A rate and a concurrency limit that all nodes share.

use std::fmt;
use std::sync::Arc;

use super::gate::Gate;
use crate::scheduler::error::SchedulerError;
use crate::scheduler::handle::Scheduler;
use crate::scheduler::store::gate::{Hold, Rule};
use crate::throttle::error::ThrottleError;
use crate::throttle::handle::Throttle;
use crate::throttle::limits::Limits;
use crate::throttle::permit::Permit;
use crate::throttle::priority::Priority;

/// A throttle whose rate and concurrency hold for all nodes together. It is cheap to clone.
///
/// Each start costs a transaction. Calls wait while the host has not started or the database is
/// away. Priority orders the calls of one node, and nodes take turns.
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
pub struct ClusterThrottle {
    /// The same limits for this node alone, which spares the database calls that cannot start.
    local: Throttle,
    entrance: Arc<Entrance>,
}

struct Entrance {
    /// Lets this node's callers ask one at a time, by priority.
    turnstile: Throttle,
    gate: Gate,
}

/// Why a [`ClusterThrottle`] gave no permit, or cut a call short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterThrottleError {
    /// The host has stopped.
    #[error("the cluster throttle's host has stopped")]
    Stopped,
    /// The node could not renew its lease, so the call's future was dropped before its place could
    /// go to another node.
    #[error("the node lost its place under the cluster throttle, and the call was cancelled")]
    Lost,
}

/// Counts as a running call, on every node, until it is dropped.
#[must_use = "the call ends as soon as its permit is dropped"]
pub struct ClusterPermit {
    hold: Hold,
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
        if limits != (Limits::new().max_concurrency(limits.max_concurrency)).rate(limits.rate) {
            return Err(refuse(
                &"only `max_concurrency` and `rate` can be cluster-wide",
            ));
        }
        let local = Throttle::new(limits.clone()).map_err(|error| refuse(&error))?;
        let turnstile = Throttle::new(Limits::new().max_concurrency(1));
        let rule = Rule {
            limit: limits.max_concurrency,
            rate: limits.rate.map(|rate| rate.bucket()),
        };
        let entrance = Arc::new(Entrance {
            turnstile: turnstile.map_err(|error| refuse(&error))?,
            gate: Gate::new(&scheduler.engine, format!("throttle/{name}"), rule),
        });
        scheduler.register_throttle(&name, local.clone())?;
        let for_jobs = entrance.clone();
        let gates = &scheduler.engine.runner().toolkit.gates;
        gates.add(
            "throttle",
            name,
            Arc::new(move |priority| Box::pin(for_jobs.clone().enter(priority))),
        )?;
        Ok(Self { local, entrance })
    }

    /// Waits for a turn, then runs `work` and gives its own result.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place, waiting or running.
    pub async fn run<F: Future>(&self, work: F) -> Result<F::Output, ClusterThrottleError> {
        self.run_with(Priority::default(), work).await
    }

    /// Like [`run`](Self::run), ahead of this node's less urgent calls.
    pub async fn run_with<F: Future>(
        &self,
        priority: Priority,
        work: F,
    ) -> Result<F::Output, ClusterThrottleError> {
        let permit = self.acquire_with(priority).await?;
        let output = permit.hold.lost.run_until_cancelled(work).await;
        output.ok_or(ClusterThrottleError::Lost)
    }

    /// Waits for a turn.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place. It may have used up a start of the rate.
    pub async fn acquire(&self) -> Result<ClusterPermit, ClusterThrottleError> {
        self.acquire_with(Priority::default()).await
    }

    /// Like [`acquire`](Self::acquire), ahead of this node's less urgent calls.
    pub async fn acquire_with(
        &self,
        priority: Priority,
    ) -> Result<ClusterPermit, ClusterThrottleError> {
        let stopped = |_| ClusterThrottleError::Stopped;
        let _local = self.local.acquire_with(priority).await.map_err(stopped)?;
        let hold = (self.entrance.clone().enter(priority).await).map_err(stopped)?;
        Ok(ClusterPermit { hold, _local })
    }
}

impl Entrance {
    async fn enter(self: Arc<Self>, priority: Priority) -> Result<Hold, ThrottleError> {
        let hold = self.turnstile.run_with(priority, self.gate.pass()).await?;
        hold.ok_or(ThrottleError::Stopped)
    }
}

impl ClusterPermit {
    /// Waits until the node cannot renew its lease. The work should stop then: soon afterwards its
    /// place goes to another node.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn lost(&self) {
        self.hold.lost.cancelled().await;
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
