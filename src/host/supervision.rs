//! What follows when a service fails or finishes: a restart, an escalation, or nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::Instant;

use super::call::ExitHandler;
use super::error::{Failure, FailureKind, HostError, Phase};
use super::events::ServiceEventKind;
use super::node::{Node, Role, StoppedBecause};
use super::operation::Operation;
use super::record::ServiceState;
use super::registry::{Registry, Tree};
use super::restart::{History, Restart};
use super::spec::Policy;
use crate::clock::{alarm, wall};

impl ExitHandler for Registry {
    fn exited(self: Arc<Self>, node: &Arc<Node>, failure: Option<Failure>) -> Option<Failure> {
        match &failure {
            Some(failure) => {
                node.record.set_state(ServiceState::Failed);
                node.note(&self.context, failure);
            }
            None => {
                tracing::info!("service finished");
                node.record.set_state(ServiceState::Finished);
                node.emit(&self.context, ServiceEventKind::Finished);
            }
        }
        let is_ignored = matches!(node.policy(), Policy::Ignore);
        let Some(mut tree) = self.lock_if_open() else {
            if let Some(failure) = failure.filter(|_| !is_ignored) {
                self.failures.fail(failure);
            }
            return None;
        };
        if node.lock().is_doomed() {
            // The stop request may be waiting for start-up, which must not wait for this service.
            if node.lock().is_held() {
                release_followers(node);
            }
            return failure;
        }
        let failure = match (failure, node.policy()) {
            (Some(failure), _) => failure,
            (None, _) if node.ends_host() => {
                self.lifetime.stop();
                return None;
            }
            (None, Policy::Restart(restart)) if restart.always => {
                let error = anyhow!("it returned, and is meant to run always");
                Failure::new(node.name(), Phase::Execute, FailureKind::Error, error)
            }
            (None, _) => {
                release_followers(node);
                return None;
            }
        };
        if node.holds_up_followers() {
            node.lock().control().early_exit = Some(failure.clone());
        }
        respond(&self, &mut tree, node.clone(), failure);
        None
    }
}

/// Applies the policy of the failed node, and then of each supervisor above it, until one deals
/// with the failure. If none does, the host stops.
fn respond(registry: &Arc<Registry>, tree: &mut Tree, mut node: Arc<Node>, mut failure: Failure) {
    loop {
        match node.policy() {
            Policy::Escalate => {}
            Policy::Ignore => return give_up_on(registry, tree, &node),
            Policy::Restart(restart) => match restart_delay(&node, &restart, &failure) {
                Ok(delay) => return restart_after(registry, tree, &node, delay),
                Err(reason) => {
                    tracing::error!(parent: None, service = node.name(), reason, "not restarting");
                    failure.mark_escalated(reason.clone());
                    node.emit(&registry.context, ServiceEventKind::GaveUp { reason });
                }
            },
        }
        let Some(parent) = node.parent.upgrade() else {
            return registry.failures.fail(failure);
        };
        let context = &registry.context;
        (parent.record).note_failure(failure.to_string(), context.clock().now());
        parent.emit(context, ServiceEventKind::Failed(failure.clone()));
        node = parent;
    }
}

fn restart_delay(node: &Node, restart: &Restart, failure: &Failure) -> Result<Duration, String> {
    let is_lost = matches!(failure.kind(), FailureKind::Panic | FailureKind::Aborted);
    let is_leaf = !matches!(node.role, Role::Supervisor(..));
    if is_leaf && !node.has_factory && (is_lost || !node.can_restart()) {
        return Err("it was not added as a `factory`, so it cannot be made again".to_owned());
    }
    let mut state = node.lock();
    let (control, now) = (state.control(), Instant::now());
    let uptime = control
        .restarted_at
        .map_or(Duration::MAX, |since| now - since);
    control.history.next_restart(restart, uptime, now)
}

fn restart_after(registry: &Arc<Registry>, tree: &mut Tree, node: &Arc<Node>, delay: Duration) {
    tracing::warn!(parent: None, service = node.name(), ?delay, "restarting");
    let parent = node.parent.upgrade();
    let affected = match parent.as_deref().map(|parent| &parent.role) {
        Some(Role::Supervisor(strategy, siblings)) => {
            let position = siblings.iter().position(|it| Arc::ptr_eq(it, node));
            &siblings[strategy.affected(position.unwrap_or(0), siblings.len())]
        }
        _ => std::slice::from_ref(node),
    };
    affected
        .iter()
        .for_each(|node| renew_supervisors(node, delay));
    let context = &registry.context;
    (node.record).set_restarting(wall::later(context.clock().now(), delay));
    let in_a_row = node.lock().control().history.in_a_row;
    node.emit(context, ServiceEventKind::Restarting { delay, in_a_row });
    let members = Node::leaves(affected);
    if registry.lifetime.is_started() {
        restart_members(registry, tree, members, delay);
    } else {
        restart_during_start_up(registry, tree, members, delay);
    }
}

/// Start-up may be waiting for the failed service, so the restart leaves out members that start-up has
/// not finished with. If any of those could come to rely on the old instance, all restart afterwards.
fn restart_during_start_up(
    registry: &Arc<Registry>,
    tree: &mut Tree,
    members: Vec<Arc<Node>>,
    delay: Duration,
) {
    let (mut free, mut is_held_up, mut leaves_some_out) = (Vec::new(), false, false);
    for member in &members {
        if member.belongs_to_start_up() {
            leaves_some_out |= !is_held_up;
        } else {
            is_held_up |= member.holds_up_followers();
            free.push(member.clone());
        }
    }
    restart_members(registry, tree, free, delay);
    if !leaves_some_out {
        return;
    }
    let (registry, due) = (registry.clone(), alarm::deadline(Instant::now(), delay));
    tree.spawn(async move {
        if registry.lifetime.started().await
            && let Some(mut tree) = registry.lock_if_open()
        {
            restart_members(&registry, &mut tree, members, due - Instant::now());
        }
    });
}

fn restart_members(
    registry: &Arc<Registry>,
    tree: &mut Tree,
    mut members: Vec<Arc<Node>>,
    delay: Duration,
) {
    members.retain(|member| !member.lock().is_held());
    let operation = Operation::to_start(registry, &members);
    tree.spawn(async move {
        // What goes wrong in stopping has been logged, and must not prevent the restart.
        operation.stop().await;
        operation.back_off(delay).await;
        let _ = operation
            .start(&|registry, tree, node, error| {
                respond(registry, tree, node.clone(), error.failures()[0].clone());
            })
            .await;
    });
}

/// Counts a restart for each supervisor at and under `top`, and resets its services' restart limits.
pub(super) fn renew_supervisors(top: &Arc<Node>, delay: Duration) {
    top.visit(&mut |node| {
        if let Role::Supervisor(_, children) = &node.role {
            node.record.status.lock().restarts += 1;
            let due = alarm::deadline(Instant::now(), delay);
            node.lock().control().restarted_at = Some(due);
            for child in children {
                child.lock().control().history = History::default();
            }
        }
    });
}

/// Handles a failed start in a requested restart: applies the restart policy, or leaves it stopped.
pub(super) fn restart_failed(
    registry: &Arc<Registry>,
    tree: &mut Tree,
    node: &Arc<Node>,
    error: &HostError,
) {
    match node.policy() {
        Policy::Restart(_) => respond(registry, tree, node.clone(), error.failures()[0].clone()),
        _ => stop_in_background(tree, Operation::to_stop(registry, node)),
    }
}

fn give_up_on(registry: &Arc<Registry>, tree: &mut Tree, node: &Arc<Node>) {
    release_followers(node);
    if matches!(node.role, Role::Supervisor(..)) {
        let members = Node::leaves([node]).into_iter().map(|leaf| {
            let hold = leaf.lock().hold();
            (leaf, hold.or(Some(StoppedBecause::Ended)))
        });
        stop_in_background(tree, Operation::claim(registry, members.collect()));
    }
}

fn stop_in_background(tree: &mut Tree, operation: Operation) {
    tree.spawn(async move { drop(operation.stop().await) });
}

/// Gives the ready signals of services that have ended for good, so that nothing waits for them.
pub(super) fn release_followers(gone: &Arc<Node>) {
    gone.visit(&mut |node| {
        if let Some(signal) = node.ready_signal() {
            signal.ready();
        }
    });
}
