//! One service or supervisor in a host's tree.
//!
//! 1. A service is in its node's slot, or with the one call or `execute` task that is using it.
//! 2. Whoever takes the service notes the node's epoch, a counter that each abort advances. So a
//!    blocked task that wakes later can neither put the service back nor report on it.
//! 3. No user code, a `Drop` included, runs under a node's lock.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;
use tracing::Span;

use super::context::HostContext;
use super::error::{Failure, Phase, drop_contained};
use super::events::ServiceEventKind;
use super::ready::ReadySignal;
use super::record::{Record, ServiceState};
use super::restart::{History, Strategy};
use super::spec::{Body, Instance, Maker, Policy, Settings, Spec};

pub(super) struct Node {
    pub(super) record: Arc<Record>,
    pub(super) parent: Weak<Node>,
    pub(super) role: Role,
    origin: Origin,
    pub(super) has_factory: bool,
    runs_once: bool,
    /// `None` if all are defaults, as for most services, which saves memory.
    settings: Option<Box<Settings>>,
    state: Mutex<NodeState>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    System,
    /// Added before start-up, which therefore starts it.
    Planned,
    /// Added later, and started by an operation.
    Late,
}

pub(super) enum Role {
    Hosted,
    Background,
    Supervisor(Strategy, Box<[Arc<Node>]>),
}

#[derive(Default)]
pub(super) struct NodeState {
    pub(super) slot: Slot,
    pub(super) maker: Option<Maker>,
    pub(super) start_progress: StartProgress,
    pub(super) epoch: u32,
    control: Option<Box<Control>>,
}

#[derive(Default)]
pub(super) enum Slot {
    /// The service panicked, was aborted, or was dropped so that its factory can make a new one.
    #[default]
    Empty,
    Idle(Instance),
    InCall,
    Executing(Execution),
}

/// Which lifecycle calls the service in the slot has had.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum StartProgress {
    #[default]
    New,
    /// `starting` has been called.
    Prepared,
    /// `start` succeeded, so `stop` is due.
    Up,
    /// `stop` has been called, so `stopped` is due.
    Down,
    Used,
}

/// A running `execute`. Dropping it aborts the task, and then fires the token for whatever the
/// task had spawned.
pub(super) struct Execution {
    pub(super) task: AbortOnDropHandle<Executed>,
    pub(super) token: DropGuard,
}

pub(super) struct Executed {
    /// Absent after a panic.
    pub(super) instance: Option<Instance>,
    /// A failure that is left for whoever stops the service to report.
    pub(super) failure: Option<Failure>,
}

/// State needed only by services that are restarted, controlled by name or named as dependencies.
#[derive(Default)]
pub(super) struct Control {
    /// Fired when the latest operation is superseded.
    claim: Option<CancellationToken>,
    operation_lock: Arc<tokio::sync::Mutex<()>>,
    /// An operation is going to stop the service, so its exit must not begin another operation.
    pub(super) is_about_to_stop: bool,
    /// Why the service is *held*, that is, left stopped. Its supervisor does not restart a held service.
    hold: Option<StoppedBecause>,
    /// An operation is starting it.
    pub(super) starting: bool,
    /// How the service ended during that start, if it was not ready by then.
    pub(super) early_exit: Option<Failure>,
    pub(super) history: History,
    /// When it was last restarted or, for a supervisor, is due to be.
    pub(super) restarted_at: Option<Instant>,
    /// Notified whenever `is_due_to_start` may have become false.
    settled: Option<Arc<Notify>>,
    /// Weak both ways, so that dropping a long chain does not recurse.
    dependencies: Vec<Weak<Node>>,
    dependents: Vec<Weak<Node>>,
}

/// Why a service is left stopped.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StoppedBecause {
    /// It was stopped by name, or failed to start when asked to.
    Requested,
    /// It depends on a service that was stopped on request, and starts again with that service.
    WithDependency,
    /// It had finished, or its policy had given up. This does not keep its dependents from running.
    Ended,
}

/// An operation's right to stop and start one service, until a later operation claims it.
pub(super) struct OperationClaim {
    pub(super) node: Arc<Node>,
    /// Fires when the claim is superseded, or shutdown begins.
    pub(super) lost: CancellationToken,
    /// Held while calling the service, so that a later operation waits for a call in flight.
    pub(super) operation_lock: Arc<tokio::sync::Mutex<()>>,
}

impl NodeState {
    pub(super) fn control(&mut self) -> &mut Control {
        self.control.get_or_insert_default()
    }

    pub(super) fn is_doomed(&self) -> bool {
        self.control
            .as_ref()
            .is_some_and(|control| control.is_about_to_stop)
    }

    pub(super) fn hold(&self) -> Option<StoppedBecause> {
        self.control.as_ref()?.hold
    }

    pub(super) fn is_held(&self) -> bool {
        self.hold().is_some()
    }

    /// Wakes the tasks that are waiting for this service to start.
    pub(super) fn wake_dependents(&self) {
        if let Some(settled) = self.control.as_ref().and_then(|it| it.settled.as_ref()) {
            settled.notify_waiters();
        }
    }
}

impl Node {
    pub(super) fn build(id: u64, spec: Spec, origin: Origin) -> Arc<Self> {
        Self::build_under(Weak::new(), id, spec, origin)
    }

    fn build_under(parent: Weak<Self>, id: u64, spec: Spec, origin: Origin) -> Arc<Self> {
        let Spec { name, settings, .. } = &spec;
        let name = Box::from(name.as_str());
        let stop_timeout = settings.stop_timeout;
        Arc::new_cyclic(|this| {
            let mut state = NodeState::default();
            let mut records = Box::default();
            let mut runs_once = false;
            let role = match spec.body {
                Body::Leaf(instance, maker) => {
                    let role = match instance {
                        Instance::Hosted(_) => Role::Hosted,
                        Instance::Background(_) => Role::Background,
                    };
                    runs_once = instance.runs_once();
                    if let (Some(maker), Some(timeout)) = (&maker, stop_timeout) {
                        maker.set_stop_timeout(timeout);
                    }
                    (state.slot, state.maker) = (Slot::Idle(instance), maker);
                    role
                }
                Body::Group(strategy, specs) => {
                    let children: Box<[_]> = (specs.into_iter())
                        .map(|mut child| {
                            let own = child.settings.stop_timeout;
                            child.settings.stop_timeout = own.or(stop_timeout);
                            Self::build_under(this.clone(), id, child, origin)
                        })
                        .collect();
                    records = children.iter().map(|child| child.record.clone()).collect();
                    Role::Supervisor(strategy, children)
                }
            };
            Self {
                record: Record::new(id, name, records),
                parent,
                role,
                origin,
                has_factory: state.maker.is_some(),
                runs_once,
                settings: (!spec.settings.is_default()).then(|| Box::new(spec.settings)),
                state: Mutex::new(state),
            }
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.record.name
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, NodeState> {
        self.state.lock()
    }

    pub(super) fn is_system_service(&self) -> bool {
        self.origin == Origin::System
    }

    /// Whether a start-up that is under way may still have a call to make on this service.
    pub(super) fn belongs_to_start_up(&self) -> bool {
        self.origin == Origin::Planned
            && (matches!(self.role, Role::Hosted)
                || self.lock().start_progress == StartProgress::New)
    }

    /// Whether the services after this one are waiting for it to say that it is ready.
    pub(super) fn holds_up_followers(&self) -> bool {
        self.ready_signal().is_some_and(|signal| !signal.is_given())
            && self.lock().start_progress != StartProgress::New
    }

    /// A user's service has its span at the highest level, so that a log of only warnings still
    /// says which service wrote each. The field is not `name`, which JSON logs use for the span's.
    pub(super) fn span(&self) -> Span {
        if self.is_system_service() {
            tracing::debug_span!("service", id = self.name())
        } else {
            tracing::error_span!("service", id = self.name())
        }
    }

    pub(super) fn policy(&self) -> Policy {
        (self.settings.as_ref().and_then(|it| it.policy)).unwrap_or(Policy::Escalate)
    }

    pub(super) fn stop_timeout(&self) -> Option<Duration> {
        self.settings.as_ref()?.stop_timeout
    }

    pub(super) fn ready_signal(&self) -> Option<&ReadySignal> {
        self.settings.as_ref()?.ready.as_ref()
    }

    pub(super) fn ends_host(&self) -> bool {
        self.settings.as_ref().is_some_and(|it| it.ends_host)
    }

    /// An id that is unique among live nodes: the node's address.
    pub(super) fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(super) fn dependency_names(&self) -> Option<&[String]> {
        self.settings.as_ref()?.depends_on.as_deref()
    }

    /// `None` if it depends on everything before it.
    pub(super) fn named_dependencies(&self) -> Option<Vec<Arc<Self>>> {
        self.dependency_names()?;
        Some(self.linked(|control| &control.dependencies))
    }

    /// The nodes that name this node itself, not a supervisor above it.
    pub(super) fn dependents(&self) -> Vec<Arc<Self>> {
        self.linked(|control| &control.dependents)
    }

    fn linked(&self, links: fn(&Control) -> &Vec<Weak<Self>>) -> Vec<Arc<Self>> {
        let state = self.lock();
        let links = state.control.as_deref().into_iter().flat_map(links);
        links.filter_map(Weak::upgrade).collect()
    }

    pub(super) fn link(self: &Arc<Self>, dependency: &Arc<Self>) {
        (self.lock().control().dependencies).push(Arc::downgrade(dependency));
        (dependency.lock().control().dependents).push(Arc::downgrade(self));
    }

    /// Removes this node from its dependencies' lists of dependents, so that they can be removed too.
    pub(super) fn unlink(&self) {
        for dependency in self.named_dependencies().into_iter().flatten() {
            (dependency.lock().control().dependents).retain(|it| it.as_ptr().addr() != self.key());
        }
    }

    /// This node, and then each supervisor above it.
    pub(super) fn lineage(self: &Arc<Self>) -> impl Iterator<Item = Arc<Self>> + use<> {
        std::iter::successors(Some(self.clone()), |node| node.parent.upgrade())
    }

    /// The outermost nodes that contain `nodes`, in the order added.
    pub(super) fn roots_of<'a>(nodes: impl IntoIterator<Item = &'a Arc<Self>>) -> Vec<Arc<Self>> {
        let mut roots = Vec::from_iter(nodes.into_iter().filter_map(|it| it.lineage().last()));
        roots.sort_by_key(|root| root.record.id);
        roots.dedup_by_key(|root| root.record.id);
        roots
    }

    /// This node and all under it, parents first.
    pub(super) fn visit(self: &Arc<Self>, visitor: &mut impl FnMut(&Arc<Self>)) {
        visitor(self);
        if let Role::Supervisor(_, children) = &self.role {
            children.iter().for_each(|child| child.visit(visitor));
        }
    }

    /// The services at and under these nodes, in starting order.
    pub(super) fn leaves<'a>(nodes: impl IntoIterator<Item = &'a Arc<Self>>) -> Vec<Arc<Self>> {
        let mut leaves = Vec::new();
        for node in nodes {
            node.visit(&mut |node| {
                if !matches!(node.role, Role::Supervisor(..)) {
                    leaves.push(node.clone());
                }
            });
        }
        leaves
    }

    /// Whether `start` succeeded and `stop` is still to come.
    pub(super) fn is_up(&self) -> bool {
        self.lock().start_progress == StartProgress::Up
    }

    /// Whether the service is held stopped, for any reason, and no call is under way or due.
    pub(super) fn stays_stopped(&self) -> bool {
        let state = self.lock();
        let is_idle = !matches!(
            state.start_progress,
            StartProgress::Up | StartProgress::Down
        ) && !matches!(state.slot, Slot::InCall);
        is_idle
            && state
                .control
                .as_ref()
                .is_some_and(|it| it.hold.is_some() && !it.starting)
    }

    /// Whether there is, or can be, a value to start again.
    pub(super) fn can_restart(&self) -> bool {
        self.has_factory || !(self.runs_once || matches!(self.lock().slot, Slot::Empty))
    }

    /// Takes the service from any earlier operation, whose start or back-off is cancelled.
    pub(super) fn claim(
        self: &Arc<Self>,
        lost: CancellationToken,
        hold: Option<StoppedBecause>,
    ) -> OperationClaim {
        let mut state = self.lock();
        let control = state.control();
        if let Some(earlier) = control.claim.replace(lost.clone()) {
            earlier.cancel();
        }
        (control.is_about_to_stop, control.hold) = (true, hold);
        let operation_lock = control.operation_lock.clone();
        state.wake_dependents();
        OperationClaim {
            node: self.clone(),
            lost,
            operation_lock,
        }
    }

    /// Whether start-up or an operation has yet to finish starting it.
    pub(super) fn is_due_to_start(&self) -> bool {
        let state = self.lock();
        let is_claimed =
            (state.control.as_ref()).is_some_and(|it| it.is_about_to_stop || it.starting);
        let is_new = matches!(
            self.record.state(),
            ServiceState::Pending | ServiceState::Starting
        );
        !state.is_held() && (is_claimed || is_new)
    }

    /// Waits until it has started, or is not going to.
    pub(super) async fn settled(&self) {
        let settled = (self.lock().control().settled.get_or_insert_default()).clone();
        loop {
            let changed = settled.notified();
            if !self.is_due_to_start() {
                return;
            }
            changed.await;
        }
    }

    /// Whether `phase` is waiting for this service.
    pub(super) fn is_awaited(&self, phase: Phase) -> bool {
        let is_in_call = matches!(self.lock().slot, Slot::InCall);
        is_in_call || (phase == Phase::Start && self.holds_up_followers())
    }

    /// Sends an event to listeners. As in snapshots, system services are left out.
    pub(super) fn emit(&self, context: &HostContext, kind: ServiceEventKind) {
        if !self.is_system_service() {
            context.emit(self.name(), kind);
        }
    }

    /// Records, logs and announces a failure.
    pub(super) fn note(&self, context: &HostContext, failure: &Failure) {
        let summary = failure.summary();
        let service = self.name();
        tracing::error!(parent: None, service, error = summary, "service failed");
        self.record.note_failure(summary, context.clock().now());
        self.emit(context, ServiceEventKind::Failed(failure.clone()));
    }

    /// Abandons the call in flight, and says whether there was one. The service gets no further calls.
    pub(super) fn abandon_call(&self) -> bool {
        let mut state = self.lock();
        let in_call = matches!(state.slot, Slot::InCall);
        if in_call {
            (state.slot, state.start_progress) = (Slot::Empty, StartProgress::Used);
            state.epoch = state.epoch.wrapping_add(1);
            self.record.set_state(ServiceState::Failed);
        }
        in_call
    }

    /// Discards the services at and under these nodes, the last first.
    pub(super) fn discard_all<'a>(nodes: impl IntoIterator<Item = &'a Arc<Self>>) {
        for leaf in Self::leaves(nodes).iter().rev() {
            leaf.discard();
        }
    }

    /// Drops the service and its factory, and aborts its `execute`.
    pub(super) fn discard(&self) {
        let mut state = self.lock();
        let discarded = (std::mem::take(&mut state.slot), state.maker.take());
        state.start_progress = StartProgress::Used;
        state.epoch = state.epoch.wrapping_add(1);
        drop(state);
        drop_contained(discarded);
        self.record.set_state_if(ServiceState::Stopped, |state| {
            use ServiceState::*;
            matches!(state, Starting | Running | Restarting | Stopping)
        });
    }
}
