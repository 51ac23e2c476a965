//! Stopping and starting some services while the rest of the host runs.
//!
//! An operation first claims its services, which supersedes any earlier operation on them. It then
//! acts on each in turn, and skips those that it has lost in the meantime. So operations on
//! different services never wait for each other, and on one service the latest has the last word.
//! Claims are made under the tree's lock, so that two operations agree on which came later.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::call::Caller;
use super::error::{Failure, HostError, Phase};
use super::failures::Failures;
use super::node::{Claim, Node, Stage};
use super::record::ServiceState;
use super::registry::{Registry, Tree};
use super::walk::{self, StartLimit};
use crate::clock::alarm;

pub(super) struct Operation {
    pub(super) registry: Arc<Registry>,
    claims: Vec<Claim>,
    /// Start-up still has calls to make on some of the services.
    awaits_host: bool,
}

/// Why services that were to be started are not all running.
pub(super) enum NotStarted {
    /// A later operation or the host's shutdown took over.
    Superseded,
    Failed(HostError),
}

impl Operation {
    /// Claims the services at and under `nodes`, to start or restart them.
    pub(super) fn to_start<'a>(
        registry: &Arc<Registry>,
        nodes: impl IntoIterator<Item = &'a Arc<Node>>,
    ) -> Self {
        Self::claim(registry, &Node::leaves(nodes), false)
    }

    /// Claims the services at and under `node`, to leave them stopped.
    pub(super) fn to_stop(registry: &Arc<Registry>, node: &Arc<Node>) -> Self {
        Self::claim(registry, &Node::leaves([node]), true)
    }

    fn claim(registry: &Arc<Registry>, nodes: &[Arc<Node>], hold: bool) -> Self {
        let lifetime = &registry.lifetime;
        Self {
            registry: registry.clone(),
            awaits_host: !lifetime.is_started() && nodes.iter().any(|it| it.belongs_to_start_up()),
            claims: (nodes.iter())
                .map(|node| node.claim(lifetime.until_stopping(), hold))
                .collect(),
        }
    }

    fn caller(&self) -> Caller {
        Caller {
            context: self.registry.context.clone(),
            overseer: self.registry.clone(),
            failures: Arc::new(Failures::default()),
        }
    }

    /// Stops the services, the last first, and returns what went wrong.
    pub(super) async fn stop(&self) -> Vec<Failure> {
        let lifetime = &self.registry.lifetime;
        if self.awaits_host {
            lifetime.started().await;
        }
        let mut failures = Vec::new();
        for claim in self.claims.iter().rev() {
            let _turn = claim.turn.lock().await;
            // Two requests to stop agree, so the earlier need not give way.
            let is_wanted = !claim.lost.is_cancelled() || claim.node.lock().is_held();
            if lifetime.is_stopping() || !is_wanted {
                continue;
            }
            let caller = self.caller();
            let lanes = [vec![claim.node.clone()]];
            let deadline = lifetime.stop_deadline();
            for phase in [Phase::Stopping, Phase::Stop, Phase::Stopped] {
                walk::stop(&caller, &lanes, phase, deadline).await;
            }
            if claim.node.lock().is_held() {
                (claim.node.record).set_state_if(ServiceState::Stopped, |it| {
                    matches!(it, ServiceState::Pending | ServiceState::Restarting)
                });
            }
            failures.extend(self.collect(&caller));
        }
        failures
    }

    /// Waits between a stop and a start, unless every claim is lost first.
    pub(super) async fn back_off(&self, delay: Duration) {
        for claim in &self.claims {
            let _state = claim.node.lock();
            if !claim.lost.is_cancelled() {
                claim.node.record.set_state(ServiceState::Restarting);
            }
        }
        let all_lost = async {
            for claim in &self.claims {
                claim.lost.cancelled().await;
            }
        };
        tokio::select! {
            biased;
            () = all_lost => {}
            () = alarm::sleep_until(alarm::deadline(Instant::now(), delay)) => {}
        }
    }

    /// Starts the services in order. If one fails and is still this operation's, `on_failure` is
    /// run under the tree's lock, and claims those of the rest that are not to start after all.
    pub(super) async fn start(
        &self,
        mut on_failure: impl FnMut(&Arc<Registry>, &mut Tree, &Arc<Node>, &[Failure]),
    ) -> Result<(), NotStarted> {
        let mut result = Ok(());
        for claim in &self.claims {
            let Err(not_started) = self.start_one(claim).await else {
                continue;
            };
            if let NotStarted::Failed(error) = &not_started
                && let Some(mut tree) = self.registry.lock_if_open()
                && !claim.lost.is_cancelled()
            {
                on_failure(&self.registry, &mut tree, &claim.node, error.failures());
            }
            if !matches!(result, Err(NotStarted::Failed(_))) {
                result = Err(not_started);
            }
        }
        result
    }

    /// Starts services for which nobody is waiting, so that a failure is the host's.
    pub(super) async fn start_or_fail_host(self) {
        let _ = self
            .start(|registry, _, _, failures| registry.failures.fail_all(failures))
            .await;
    }

    async fn start_one(&self, claim: &Claim) -> Result<(), NotStarted> {
        let Claim { node, lost, turn } = claim;
        if !node.is_foundation() {
            let mut late = self.registry.late_foundations.subscribe();
            let _ = lost
                .run_until_cancelled(late.wait_for(|count| *count == 0))
                .await;
        }
        let _turn = turn.lock().await;
        {
            let mut state = node.lock();
            if lost.is_cancelled() {
                return Err(NotStarted::Superseded);
            }
            let control = state.control();
            (control.doomed, control.starting) = (false, true);
            control.restarted_at = Some(Instant::now());
            if state.stage != Stage::New {
                node.record.status.lock().restarts += 1;
            }
        }
        // Not the claim's own token, which will fire long after the start is over.
        let timeout = self.registry.timing.lock().start_timeout;
        let limit = StartLimit::new(CancellationToken::new(), timeout);
        let caller = self.caller();
        let lanes = [vec![node.clone()]];
        let calls = async {
            for phase in [Phase::Starting, Phase::Start, Phase::Started] {
                walk::start(&caller, &lanes, phase, &limit).await;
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
        node.lock().control().starting = false;
        HostError::check(self.collect(&caller)).map_err(NotStarted::Failed)?;
        if limit.token.is_cancelled() && (!node.is_up() || node.holds_up_followers()) {
            Err(NotStarted::Superseded)
        } else {
            Ok(())
        }
    }

    /// What goes wrong during shutdown fails the run, whoever made the call.
    fn collect(&self, caller: &Caller) -> Vec<Failure> {
        let failures = caller.failures.to_vec();
        if self.registry.lifetime.is_stopping() {
            self.registry.failures.fail_all(&failures);
        }
        failures
    }
}
