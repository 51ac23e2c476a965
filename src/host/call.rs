//! One call on one service, and the task that runs a background service's `execute`.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::context::HostContext;
use super::current_call::CurrentCall;
use super::error::{Cancelled, Failure, FailureKind, Phase, drop_contained, panic_message};
use super::events::ServiceEventKind;
use super::failures::Failures;
use super::node::{Executed, Execution, Node, Role, Slot, StartProgress};
use super::record::{ServiceState, Status};
use super::service::BackgroundService;
use super::spec::Instance;
use crate::Result;

/// Decides what follows the end of an `execute`.
pub(super) trait ExitHandler: Send + Sync {
    /// Returns the failure if the operation that is about to stop the service should report it.
    fn exited(self: Arc<Self>, node: &Arc<Node>, failure: Option<Failure>) -> Option<Failure>;
}

/// Makes calls on services, on behalf of the host or of one operation.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) context: HostContext,
    pub(super) exit_handler: Arc<dyn ExitHandler>,
    pub(super) failures: Arc<Failures>,
}

enum CallOutcome {
    Done,
    /// The call returned `Cancelled` after its token fired.
    Cancelled,
    Failed(Failure),
}

/// How a call ended.
#[derive(Clone, Copy)]
struct CallEnding<'a> {
    phase: Phase,
    outcome: &'a CallOutcome,
    took: Duration,
}

impl CallOutcome {
    fn of(
        caught: Result<Result<()>, Box<dyn Any + Send>>,
        node: &Node,
        phase: Phase,
        token: &CancellationToken,
    ) -> Self {
        let (kind, error) = match caught {
            Ok(Ok(())) => return Self::Done,
            Ok(Err(error)) if token.is_cancelled() && Cancelled::caused(&error) => {
                return Self::Cancelled;
            }
            Ok(Err(error)) => (FailureKind::Error, error),
            Err(panic) => (FailureKind::Panic, anyhow!("{}", panic_message(&*panic))),
        };
        Self::Failed(Failure::new(node.name(), phase, kind, error))
    }
}

/// Whether a service of this role has the method for `phase`.
pub(super) fn has_method(node: &Node, phase: Phase) -> bool {
    matches!(node.role, Role::Hosted) || matches!(phase, Phase::Start | Phase::Stop)
}

impl Caller {
    /// Calls the method for `phase` if it is due, and reports how it went. Returns `false` if it
    /// failed.
    pub(super) async fn call(
        &self,
        node: &Arc<Node>,
        phase: Phase,
        token: &CancellationToken,
    ) -> bool {
        let Some((slot, epoch)) = check_out(node, phase) else {
            return true;
        };
        match phase {
            Phase::Start => node.emit(&self.context, ServiceEventKind::Starting),
            Phase::Stop => node.emit(&self.context, ServiceEventKind::Stopping),
            _ => {}
        }
        let (span, began) = (node.span(), Instant::now());
        let mut instance = None;
        let invocation = self.invoke(node, slot, &mut instance, phase, token);
        let caught = AssertUnwindSafe(invocation).catch_unwind();
        let caught = caught.instrument(span.clone()).await;
        if caught.is_err() {
            drop_contained(instance.take());
        }
        let outcome = CallOutcome::of(caught, node, phase, token);
        let took = began.elapsed();
        let ended = CallEnding {
            phase,
            outcome: &outcome,
            took,
        };
        if !self.check_in(node, instance, epoch, ended, &span) {
            return false;
        }
        if let CallOutcome::Failed(failure) = outcome {
            node.note(&self.context, &failure);
            self.failures.fail(failure);
            return false;
        }
        match (phase, outcome) {
            (Phase::Start, CallOutcome::Done) => match node.ready_signal() {
                Some(signal) => {
                    if token.run_until_cancelled(signal.wait()).await.is_some() {
                        self.show_ready(node, began.elapsed(), &span);
                    }
                }
                None => announce(node, &span, "service started", took),
            },
            (Phase::Stop, _) => announce(node, &span, "service stopped", took),
            _ => {}
        }
        true
    }

    /// Marks the service as running after its ready signal, unless it has left `Starting`: the signal
    /// is also given for a service that has ended for good without becoming ready.
    fn show_ready(&self, node: &Node, took: Duration, span: &Span) {
        let is_ready = {
            let mut status = node.record.status.lock();
            let is_ready = status.state == ServiceState::Starting;
            if is_ready {
                self.show_running(node, &mut status, took);
            }
            is_ready
        };
        node.lock().wake_dependents();
        if is_ready {
            announce(node, span, "service started", took);
        }
    }

    fn show_running(&self, node: &Node, status: &mut Status, took: Duration) {
        (status.state, status.start_took) = (ServiceState::Running, Some(took));
        node.emit(&self.context, ServiceEventKind::Started { took });
    }

    /// Everything in a call that runs the user's code. The service is left in `instance`.
    async fn invoke(
        &self,
        node: &Arc<Node>,
        slot: Slot,
        instance: &mut Option<Instance>,
        phase: Phase,
        token: &CancellationToken,
    ) -> Result<()> {
        let service = match slot {
            Slot::Idle(idle) => instance.insert(idle),
            Slot::Executing(Execution { task, token }) => {
                drop(token);
                let executed = task.await?;
                if let Some(failure) = executed.failure {
                    self.failures.fail(failure);
                }
                match executed.instance {
                    Some(returned) => instance.insert(returned),
                    None => return Ok(()),
                }
            }
            Slot::Empty | Slot::InCall => instance.insert(self.make(node)?),
        };
        let token = token.clone();
        let call = match (service, phase) {
            (Instance::Hosted(service), Phase::Starting) => service.as_mut().starting(token),
            (Instance::Hosted(service), Phase::Start) => service.as_mut().start(token),
            (Instance::Hosted(service), Phase::Started) => service.as_mut().started(token),
            (Instance::Hosted(service), Phase::Stopping) => service.as_mut().stopping(token),
            (Instance::Hosted(service), Phase::Stop) => service.as_mut().stop(token),
            (Instance::Hosted(service), _) => service.as_mut().stopped(token),
            (Instance::Background(service), Phase::Start) => service.as_mut().start(token),
            (Instance::Background(service), _) => service.as_mut().stop(token),
        };
        let is_start = matches!(phase, Phase::Starting | Phase::Start | Phase::Started);
        let current = CurrentCall {
            service: node.key(),
            holds_up: (is_start && node.belongs_to_start_up()).then(|| self.context.lifetime()),
        };
        current.scope(call).await
    }

    fn make(&self, node: &Node) -> Result<Instance> {
        let maker = node.lock().maker.clone();
        let maker = maker.ok_or_else(|| anyhow!("only a `factory` can make this service again"))?;
        let mut instance = maker.make();
        maker.attach(&mut instance, &self.context);
        Ok(instance)
    }

    /// Returns the service to its slot, or spawns its `execute`. `false` if the call was abandoned.
    fn check_in(
        &self,
        node: &Arc<Node>,
        mut instance: Option<Instance>,
        epoch: u32,
        ended: CallEnding<'_>,
        span: &Span,
    ) -> bool {
        let CallEnding { phase, outcome, .. } = ended;
        let succeeded = matches!(outcome, CallOutcome::Done);
        let start_progress = match phase {
            _ if instance.is_none() => StartProgress::Used,
            Phase::Starting if succeeded => StartProgress::Prepared,
            Phase::Start if succeeded => StartProgress::Up,
            Phase::Started | Phase::Stopping => StartProgress::Up,
            Phase::Stop if has_method(node, Phase::Stopped) => StartProgress::Down,
            _ => StartProgress::Used,
        };
        if start_progress == StartProgress::Used && node.has_factory {
            drop_contained(instance.take());
        }
        let mut state = node.lock();
        if state.epoch != epoch {
            return false;
        }
        self.show_outcome(node, ended);
        state.wake_dependents();
        state.start_progress = start_progress;
        state.slot = match instance {
            Some(Instance::Background(service)) if start_progress == StartProgress::Up => {
                Slot::Executing(self.spawn_execute(node, service, epoch, span))
            }
            Some(instance) => Slot::Idle(instance),
            None => Slot::Empty,
        };
        true
    }

    /// Runs before `execute` is spawned, so that its events follow those of the start.
    fn show_outcome(&self, node: &Node, ended: CallEnding<'_>) {
        let took = ended.took;
        let mut status = node.record.status.lock();
        match (ended.phase, ended.outcome) {
            (_, CallOutcome::Failed(_)) => status.state = ServiceState::Failed,
            (Phase::Starting, CallOutcome::Cancelled) => status.state = ServiceState::Stopped,
            (Phase::Start, CallOutcome::Cancelled) => {
                status.state = ServiceState::Stopped;
                node.emit(&self.context, ServiceEventKind::Stopped { took });
            }
            (Phase::Start, CallOutcome::Done) => {
                status.started_at = Some(self.context.clock().now());
                match node.ready_signal() {
                    Some(_) => status.state = ServiceState::Starting,
                    None => self.show_running(node, &mut status, took),
                }
            }
            (Phase::Stop, _) => {
                if status.state == ServiceState::Stopping {
                    status.state = ServiceState::Stopped;
                }
                status.stop_took = Some(took);
                node.emit(&self.context, ServiceEventKind::Stopped { took });
            }
            _ => {}
        }
    }

    fn spawn_execute(
        &self,
        node: &Arc<Node>,
        mut service: Box<dyn BackgroundService>,
        epoch: u32,
        span: &Span,
    ) -> Execution {
        let token = CancellationToken::new();
        let guard = token.clone().drop_guard();
        let (node, exit_handler) = (node.clone(), self.exit_handler.clone());
        let execute = async move {
            let current = CurrentCall {
                service: node.key(),
                holds_up: None,
            };
            let call = current.scope(async { service.as_mut().execute(token.clone()).await });
            let caught = AssertUnwindSafe(call).catch_unwind().await;
            let mut instance = Some(Instance::Background(service));
            if caught.is_err() {
                drop_contained(instance.take());
            }
            let failure = match CallOutcome::of(caught, &node, Phase::Execute, &token) {
                CallOutcome::Failed(failure) => Some(failure),
                _ if token.is_cancelled() => {
                    return Executed {
                        instance,
                        failure: None,
                    };
                }
                _ => None,
            };
            let is_current = node.lock().epoch == epoch;
            let failure = is_current
                .then(|| exit_handler.exited(&node, failure))
                .flatten();
            Executed { instance, failure }
        };
        // Instrumenting with even a disabled span would make every task 50% larger.
        let task = match span.is_disabled() {
            true => tokio::spawn(execute),
            false => tokio::spawn(execute.instrument(span.clone())),
        };
        Execution {
            task: AbortOnDropHandle::new(task),
            token: guard,
        }
    }
}

/// Takes the service out of its slot, if the call for `phase` is due.
fn check_out(node: &Node, phase: Phase) -> Option<(Slot, u32)> {
    let mut state = node.lock();
    let is_due = match phase {
        Phase::Starting => state.start_progress != StartProgress::Up,
        Phase::Start if has_method(node, Phase::Starting) => {
            state.start_progress == StartProgress::Prepared
        }
        Phase::Start => state.start_progress != StartProgress::Up,
        Phase::Stopped => state.start_progress == StartProgress::Down,
        _ => state.start_progress == StartProgress::Up,
    };
    if !is_due || matches!(state.slot, Slot::InCall) {
        return None;
    }
    match phase {
        Phase::Start => {
            node.record.set_state(ServiceState::Starting);
            node.ready_signal().inspect(|signal| signal.reset());
        }
        Phase::Stop => {
            node.record.set_state_if(ServiceState::Stopping, |state| {
                matches!(state, ServiceState::Starting | ServiceState::Running)
            });
        }
        _ => {}
    }
    Some((
        std::mem::replace(&mut state.slot, Slot::InCall),
        state.epoch,
    ))
}

fn announce(node: &Node, span: &Span, what: &str, took: Duration) {
    let took = format_args!("{took:.1?}");
    if node.is_system_service() {
        tracing::debug!(parent: span, took, "{what}");
    } else {
        tracing::info!(parent: span, took, "{what}");
    }
}
