//! Stopping and starting some services while the rest of the host runs.
//!
//! An operation first claims its services, which supersedes any earlier operation on them. It then
//! acts on each in the graph's order, and skips those that a later operation has claimed since. So
//! the latest operation on a service wins. Operations on different services do not wait for each
//! other, except that a start waits for the dependencies that its service names.
//! Claims are made under the tree's lock, so that two operations agree on which came later.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::call::Caller;
use super::current_call;
use super::dependencies::{self, Member};
use super::error::{Failure, HostError, Phase};
use super::failures::Failures;
use super::graph::{Direction, Graph};
use super::node::{Node, OperationClaim, StartProgress};
use super::phase::{self, StartLimit};
use super::record::ServiceState;
use super::registry::{Registry, Tree};
use crate::clock::{alarm, wall};

pub(super) struct Operation {
    pub(super) registry: Arc<Registry>,
    claims: Graph<OperationClaim>,
    /// Start-up still has calls to make on some of the services.
    awaits_host: bool,
}

/// Why services that were to be started are not all running.
pub(super) enum NotStarted {
    /// A later operation or the host's shutdown took over.
    Superseded,
    Failed(HostError),
}

/// Runs under the tree's lock when a service fails to start and the operation still has its claim.
/// It claims any services that should no longer start.
pub(super) type OnFailure<'a> =
    &'a (dyn Fn(&Arc<Registry>, &mut Tree, &Arc<Node>, &HostError) + Sync);

/// Called for a service that ended before it was ready. Its policy has already been applied.
type OnEarlyExit<'a> = &'a (dyn Fn(Failure) + Sync);

impl Operation {
    /// Claims the services at and under `nodes`, to start or restart them.
    pub(super) fn to_start<'a>(
        registry: &Arc<Registry>,
        nodes: impl IntoIterator<Item = &'a Arc<Node>>,
    ) -> Self {
        let leaves = Node::leaves(nodes).into_iter();
        Self::claim(registry, leaves.map(|leaf| (leaf, None)).collect())
    }

    /// Claims the services at and under `node`, and those that name them, to leave them stopped.
    pub(super) fn to_stop(registry: &Arc<Registry>, node: &Arc<Node>) -> Self {
        Self::claim(registry, dependencies::to_stop(node))
    }

    pub(super) fn claim(registry: &Arc<Registry>, members: Vec<Member>) -> Self {
        let lifetime = &registry.lifetime;
        let nodes = || members.iter().map(|(node, _)| node);
        let awaits_host = !lifetime.is_started() && nodes().any(|it| it.belongs_to_start_up());
        let claims =
            (members.iter()).map(|(node, hold)| node.claim(lifetime.until_stopping(), *hold));
        // One service of a large supervisor should not pay for the order among the others.
        let claims = if members.len() == 1 {
            Graph::in_order(claims.collect())
        } else {
            let mut claims: HashMap<_, _> = claims.map(|it| (it.node.key(), it)).collect();
            let roots = Node::roots_of(nodes());
            Graph::picking(&roots, false, |leaf| claims.remove(&leaf.key()))
        };
        Self {
            registry: registry.clone(),
            claims,
            awaits_host,
        }
    }

    pub(super) fn services(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.claims.items().map(|claim| &claim.node)
    }

    /// Whether this operation's stop cannot finish until the calling code has returned.
    pub(super) fn waits_for_current_call(&self) -> bool {
        self.services().any(|node| current_call::is_on(node.key()))
            || (self.awaits_host && current_call::holds_up_start_up(&self.registry.lifetime))
    }

    fn caller(&self) -> Caller {
        Caller {
            context: self.registry.context.clone(),
            exit_handler: self.registry.clone(),
            failures: Arc::new(Failures::default()),
        }
    }

    /// Stops the services, dependents first, and returns what went wrong.
    pub(super) async fn stop(&self) -> Vec<Failure> {
        if self.awaits_host {
            self.registry.lifetime.started().await;
        }
        let calls = self
            .claims
            .visit_in_order(Direction::Stop, |chain| async move {
                let mut failures = Vec::new();
                for claim in self.claims.chain(chain).iter().rev() {
                    failures.extend(self.stop_one(claim).await);
                }
                failures
            });
        calls.await.concat()
    }

    async fn stop_one(&self, claim: &OperationClaim) -> Vec<Failure> {
        let lifetime = &self.registry.lifetime;
        let _operation_lock = claim.operation_lock.lock().await;
        // If the later operation also leaves the service stopped, this stop can still go ahead.
        let is_wanted = !claim.lost.is_cancelled() || claim.node.lock().is_held();
        if lifetime.is_stopping() || !is_wanted {
            return Vec::new();
        }
        let caller = self.caller();
        let alone = Graph::in_order(vec![claim.node.clone()]);
        let deadline = lifetime.stop_deadline();
        for phase in [Phase::Stopping, Phase::Stop, Phase::Stopped] {
            phase::stop(&caller, &alone, phase, deadline).await;
        }
        if claim.node.lock().is_held() {
            (claim.node.record).set_state_if(ServiceState::Stopped, |it| {
                matches!(it, ServiceState::Pending | ServiceState::Restarting)
            });
        }
        self.collect(&caller)
    }

    /// Waits between a stop and a start, unless every claim is lost first.
    pub(super) async fn back_off(&self, delay: Duration) {
        let due = wall::later(self.registry.context.clock().now(), delay);
        for claim in self.claims.items() {
            let _state = claim.node.lock();
            if !claim.lost.is_cancelled() {
                claim.node.record.set_restarting(due);
            }
        }
        let all_lost = async {
            for claim in Vec::from_iter(self.claims.items()) {
                claim.lost.cancelled().await;
            }
        };
        tokio::select! {
            biased;
            () = all_lost => {}
            () = alarm::sleep_until(alarm::deadline(Instant::now(), delay)) => {}
        }
    }

    /// Starts the services that are not held, dependencies first.
    pub(super) async fn start(&self, on_failure: OnFailure<'_>) -> Result<(), NotStarted> {
        self.start_and_watch(on_failure, &drop).await
    }

    pub(super) async fn start_and_watch(
        &self,
        on_failure: OnFailure<'_>,
        on_early_exit: OnEarlyExit<'_>,
    ) -> Result<(), NotStarted> {
        let calls = self
            .claims
            .visit_in_order(Direction::Start, |chain| async move {
                let mut errors = Vec::new();
                for claim in self.claims.chain(chain) {
                    errors.extend(self.start_one(claim, on_failure, on_early_exit).await.err());
                }
                errors
            });
        let errors = calls.await.into_iter().flatten();
        let first_failure = errors.min_by_key(|it| matches!(it, NotStarted::Superseded));
        first_failure.map_or(Ok(()), Err)
    }

    /// Starts the services when no caller awaits the result, so a failure stops the host.
    pub(super) async fn start_or_fail_host(self) {
        let _ = self
            .start(&|registry, _, _, error| registry.failures.fail_all(error.failures()))
            .await;
    }

    async fn start_one(
        &self,
        claim: &OperationClaim,
        on_failure: OnFailure<'_>,
        on_early_exit: OnEarlyExit<'_>,
    ) -> Result<(), NotStarted> {
        let OperationClaim {
            node,
            lost,
            operation_lock,
        } = claim;
        // Skip a service that this operation holds. A later operation's hold would have fired `lost`.
        if node.lock().is_held() && !lost.is_cancelled() {
            return Ok(());
        }
        for dependency in dependencies::dependencies_of(node) {
            lost.run_until_cancelled(dependency.settled()).await;
        }
        if !node.is_system_service() {
            let mut late = self.registry.late_system_services.subscribe();
            let _ = lost
                .run_until_cancelled(late.wait_for(|count| *count == 0))
                .await;
        }
        let _operation_lock = operation_lock.lock().await;
        {
            let mut state = node.lock();
            if lost.is_cancelled() {
                return Err(NotStarted::Superseded);
            }
            let control = state.control();
            (
                control.is_about_to_stop,
                control.starting,
                control.early_exit,
            ) = (false, true, None);
            control.restarted_at = Some(Instant::now());
            if state.start_progress != StartProgress::New {
                node.record.status.lock().restarts += 1;
            }
        }
        let result = self.call_start(claim).await;
        if let Err(NotStarted::Failed(error)) = &result
            && let Some(mut tree) = self.registry.lock_if_open()
            && !lost.is_cancelled()
        {
            on_failure(&self.registry, &mut tree, node, error);
        }
        let early_exit = node.lock().control().early_exit.take();
        early_exit.into_iter().for_each(on_early_exit);
        // Cleared only after `on_failure`, so that no dependent mistakes a failed start for a success.
        let mut state = node.lock();
        state.control().starting = false;
        state.wake_dependents();
        result
    }

    async fn call_start(
        &self,
        OperationClaim { node, lost, .. }: &OperationClaim,
    ) -> Result<(), NotStarted> {
        // The start gets a new token, since the claim's token may fire long after the start is over.
        let timeout = self.registry.timing.lock().start_timeout;
        let limit = StartLimit::new(CancellationToken::new(), timeout);
        let caller = self.caller();
        let alone = Graph::in_order(vec![node.clone()]);
        let calls = async {
            for phase in [Phase::Starting, Phase::Start, Phase::Started] {
                phase::start(&caller, &alone, phase, &limit).await;
            }
        };
        let give_up = async {
            lost.cancelled().await;
            limit.token.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = give_up => {}
            () = calls => {}
        }
        HostError::check(self.collect(&caller)).map_err(NotStarted::Failed)?;
        if limit.token.is_cancelled() && (!node.is_up() || node.holds_up_followers()) {
            Err(NotStarted::Superseded)
        } else {
            Ok(())
        }
    }

    /// The caller's failures. During shutdown they are also added to the host's own failures.
    fn collect(&self, caller: &Caller) -> Vec<Failure> {
        let failures = caller.failures.to_vec();
        if self.registry.lifetime.is_stopping() {
            self.registry.failures.fail_all(&failures);
        }
        failures
    }
}
