//! Adding, stopping and restarting services by name.

use std::sync::Arc;

use anyhow::anyhow;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::context::HostContext;
use super::dependencies::{self, Unmet};
use super::error::{Failure, HostError};
use super::node::Node;
use super::operation::{NotStarted, Operation};
use super::options::{Destination, ServiceOptions};
use super::registry::{OnRepeat, Refusal, Registry, Tree};
use super::spec::{IntoService, Spec};
use super::supervision::{release_followers, renew_supervisors, restart_failed};

/// Why a request to [`Services`] was not carried out.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// No service has that name.
    #[error("no service is named {0:?}")]
    Unknown(String),
    /// Another service has that name.
    #[error("a service is already named {0:?}")]
    NameTaken(String),
    /// The service cannot be started a second time, and has no factory.
    #[error("{0:?} cannot be started again, since it was not added as a `factory`")]
    NeedsFactory(String),
    /// The service belongs to a supervisor.
    #[error("{0:?} belongs to a supervisor, so it can be stopped but not removed")]
    Supervised(String),
    /// The service cannot be removed while another lists it in `depends_on`.
    #[error("{service:?} cannot be removed, since {dependent:?} depends on it")]
    #[non_exhaustive]
    HasDependent {
        /// The service that was to be removed.
        service: String,
        /// A service that depends on it.
        dependent: String,
    },
    /// The service cannot start while a service in its `depends_on` is stopped.
    #[error("{service:?} depends on {dependency:?}, which has been stopped")]
    #[non_exhaustive]
    DependencyStopped {
        /// The service that was to start.
        service: String,
        /// The stopped dependency, which must be restarted first.
        dependency: String,
    },
    /// The host has not been started.
    #[error("the host has not been started")]
    NotRunning,
    /// Shutdown has begun, and overrides the request.
    #[error("the host is stopping")]
    HostStopping,
    /// A later request or restart took the service over first.
    #[error("a later request or restart took the service over")]
    Superseded,
    /// The service failed to start or to stop. The host goes on.
    #[error(transparent)]
    Failed(#[from] HostError),
}

/// Adds, stops, restarts and removes a host's services while it runs.
///
/// A name can be a service's, also inside a supervisor, or a supervisor's. Of two requests for one
/// service the later wins, and cuts short a start or a back-off. The host's start and shutdown
/// timeouts apply to each service.
///
/// A request that would have to wait for its own caller returns `Ok` once it is accepted, and is
/// carried out afterwards. This applies when a service asks for its own stop or restart, and when a
/// `start` makes a request about a service that start-up has not finished with.
///
/// Requests follow the dependencies that services [name](ServiceOptions::depends_on), and not those
/// that come only from the order added.
///
/// # Cancel safety
///
/// Once polled, a request goes ahead even if its future is dropped.
///
/// ```
/// use hostling::{Result, Services, service_fn};
///
/// async fn serve_tenant(services: &Services, tenant: &str) -> Result<()> {
///     let worker = service_fn(tenant, |token| async move {
///         token.cancelled().await;
///         Ok(())
///     });
///     services.add(worker).await?;
///     services.remove(tenant).await?;
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Services {
    context: HostContext,
}

type PendingResult = oneshot::Receiver<Result<(), ControlError>>;

impl HostContext {
    /// Adds, stops and restarts the host's services by name.
    pub fn services(&self) -> Services {
        Services {
            context: self.clone(),
        }
    }
}

impl Services {
    /// Adds a service after all the others, and waits for its start. If that fails, the service is
    /// removed again, or only stopped if another has listed it in `depends_on` meanwhile. Before the
    /// host has been started, the service is only added.
    pub async fn add<Kind>(&self, service: impl IntoService<Kind>) -> Result<(), ControlError> {
        self.add_with(service, |options| options).await
    }

    /// As [`add`](Self::add), with options: `|options| options.name("tenant-7")`.
    pub async fn add_with<Kind>(
        &self,
        service: impl IntoService<Kind>,
        configure: impl FnOnce(ServiceOptions<'_, Kind>) -> ServiceOptions<'_, Kind>,
    ) -> Result<(), ControlError> {
        let mut specs = Vec::new();
        drop(configure(ServiceOptions::new(service, &mut specs)));
        for spec in specs {
            let reply = add(
                &self.registry()?,
                spec,
                OnRepeat::Refuse,
                |tree, operation, node| spawn(tree, start_or_remove(operation, node)),
            )?;
            if let Some(reply) = reply {
                self.outcome(reply).await?;
            }
        }
        Ok(())
    }

    /// Stops a service, and leaves it stopped until it is restarted by name. Services that list it in
    /// `depends_on` stop first, and start again with it. Stopping a stopped service is not an error.
    pub async fn stop(&self, name: &str) -> Result<(), ControlError> {
        let claim = |registry: &_, node: &_| Ok(Operation::to_stop(registry, node));
        self.request(name, claim, |tree, operation, node| {
            spawn(tree, async move { stop(&operation, &node).await })
        })
        .await
    }

    /// Stops and removes a service, freeing its name. Refused while another lists it in `depends_on`.
    pub async fn remove(&self, name: &str) -> Result<(), ControlError> {
        let claim = |registry: &_, node: &Arc<Node>| {
            if node.parent.upgrade().is_some() {
                return Err(ControlError::Supervised(name.to_owned()));
            }
            check_not_named(node)?;
            Ok(Operation::to_stop(registry, node))
        };
        self.request(name, claim, |tree, operation, node| {
            spawn(tree, async move { remove(&operation, &node).await })
        })
        .await
    }

    /// Stops a service if it is running, and starts it at once: from its factory if it has one,
    /// and otherwise the same value. Services that list it in `depends_on` stop first and start after
    /// it. No other service is touched, and no restart limit is used up.
    ///
    /// If a start fails, the error is returned, and a restart policy goes on trying. If a service ends
    /// before it is ready, that error is returned too, and its policy applies as for a running service.
    pub async fn restart(&self, name: &str) -> Result<(), ControlError> {
        let claim = |registry: &_, node: &_| {
            Ok(Operation::claim(registry, dependencies::to_restart(node)?))
        };
        self.request(name, claim, |tree, operation, node| {
            renew_supervisors(&node, std::time::Duration::ZERO);
            let (sender, reply) = oneshot::channel();
            tree.spawn(restart(operation, sender));
            reply
        })
        .await
    }

    fn registry(&self) -> Result<Arc<Registry>, ControlError> {
        self.context.registry().ok_or(ControlError::HostStopping)
    }

    async fn request(
        &self,
        name: &str,
        claim: impl FnOnce(&Arc<Registry>, &Arc<Node>) -> Result<Operation, ControlError>,
        begin: impl FnOnce(&mut Tree, Operation, Arc<Node>) -> PendingResult,
    ) -> Result<(), ControlError> {
        let (waits_for_caller, reply) = {
            let registry = self.registry()?;
            let mut tree = registry.lock_if_open().ok_or(ControlError::HostStopping)?;
            let node = tree.find(name).cloned();
            let node = node.ok_or_else(|| ControlError::Unknown(name.to_owned()))?;
            if tree.runtime.is_none() {
                return Err(ControlError::NotRunning);
            }
            let operation = claim(&registry, &node)?;
            (
                operation.waits_for_current_call(),
                begin(&mut tree, operation, node),
            )
        };
        match waits_for_caller {
            true => Ok(()),
            false => self.outcome(reply).await,
        }
    }

    async fn outcome(&self, reply: PendingResult) -> Result<(), ControlError> {
        match reply.await {
            Ok(Err(ControlError::Superseded)) if self.context.lifetime().is_stopping() => {
                Err(ControlError::HostStopping)
            }
            Ok(result) => result,
            Err(_) => Err(ControlError::HostStopping),
        }
    }
}

impl From<NotStarted> for ControlError {
    fn from(not_started: NotStarted) -> Self {
        match not_started {
            NotStarted::Failed(error) => Self::Failed(error),
            NotStarted::Superseded => Self::Superseded,
        }
    }
}

impl From<Refusal> for ControlError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NameTaken(name) => Self::NameTaken(name),
            Refusal::BadSetting(failure) => Self::Failed(failure.into()),
        }
    }
}

impl From<Unmet> for ControlError {
    fn from(unmet: Unmet) -> Self {
        match unmet {
            Unmet::Unknown(failure) => Self::Failed(failure.into()),
            Unmet::Stopped {
                service,
                dependency,
            } => Self::DependencyStopped {
                service,
                dependency,
            },
            Unmet::UsedUp(name) => Self::NeedsFactory(name),
        }
    }
}

/// `Host::add_hosted_service` has no way to return an error, so each one fails the host.
impl Destination for Arc<Registry> {
    fn accept(&mut self, mut spec: Spec) {
        if !self.failures.is_empty() && self.lock().runtime.is_none() {
            dependencies::forget_refused(&mut spec, &self.failures.to_vec());
        }
        let added = add(self, spec, OnRepeat::Number, |tree, operation, _| {
            tree.spawn(operation.start_or_fail_host());
        });
        let failure = match added {
            Err(ControlError::NameTaken(name)) => {
                Failure::setup(&name, anyhow!("two services have this name"))
            }
            Err(ControlError::Failed(error)) => error.failures()[0].clone(),
            Err(error @ ControlError::DependencyStopped { .. }) => {
                Failure::setup("host", error.into())
            }
            _ => return,
        };
        self.failures.push(failure);
        // Stopping any sooner would fail the rest of the set-up, whose errors would hide this one.
        if self.lock().runtime.is_some() {
            self.lifetime.stop();
        }
    }
}

/// Adds a service. If start-up has begun, `start` is given the operation that will start it.
fn add<T>(
    registry: &Arc<Registry>,
    mut spec: Spec,
    on_repeat: OnRepeat,
    start: impl FnOnce(&mut Tree, Operation, Arc<Node>) -> T,
) -> Result<Option<T>, ControlError> {
    spec.attach(&registry.context);
    let mut tree = registry.lock_if_open().ok_or(ControlError::HostStopping)?;
    tree.admit(&mut spec, on_repeat)?;
    dependencies::check(&tree, &spec, &mut Default::default())?;
    let node = registry.insert(&mut tree, spec);
    if tree.runtime.is_none() {
        return Ok(None);
    }
    let operation = Operation::to_start(registry, [&node]);
    Ok(Some(start(&mut tree, operation, node)))
}

async fn start_or_remove(operation: Operation, node: Arc<Node>) -> Result<(), ControlError> {
    let roll_back = Mutex::new(None);
    let started = operation
        .start(&|registry, _, _, _| *roll_back.lock() = Some(Operation::to_stop(registry, &node)))
        .await;
    if let Some(roll_back) = roll_back.into_inner() {
        // The failed start is what to report. Anything else has been logged.
        let _ = remove(&roll_back, &node).await;
    }
    Ok(started?)
}

/// Replies at the first failure, since dependents may go on waiting while a restart policy retries.
async fn restart(operation: Operation, reply: oneshot::Sender<Result<(), ControlError>>) {
    let reply = Mutex::new(Some(reply));
    let send = |result| drop(reply.lock().take().map(|reply| reply.send(result)));
    // What goes wrong in stopping has been logged, and is often why a restart is wanted.
    operation.stop().await;
    let started = operation
        .start_and_watch(
            &|registry, tree, node, error| {
                restart_failed(registry, tree, node, error);
                send(Err(error.clone().into()));
            },
            &|failure| send(Err(HostError::from(failure).into())),
        )
        .await;
    send(started.map_err(ControlError::from));
}

fn spawn(
    tree: &mut Tree,
    request: impl Future<Output = Result<(), ControlError>> + Send + 'static,
) -> PendingResult {
    let (sender, reply) = oneshot::channel();
    tree.spawn(async move { drop(sender.send(request.await)) });
    reply
}

fn check_not_named(node: &Arc<Node>) -> Result<(), ControlError> {
    dependencies::outside_dependent(node).map_or(Ok(()), |dependent| {
        Err(ControlError::HasDependent {
            service: node.name().to_owned(),
            dependent: dependent.name().to_owned(),
        })
    })
}

fn stays_stopped(node: &Arc<Node>) -> bool {
    (Node::leaves([node]).iter()).all(|leaf| leaf.stays_stopped())
}

async fn stop(operation: &Operation, node: &Arc<Node>) -> Result<(), ControlError> {
    let failures = operation.stop().await;
    let is_stopped = stays_stopped(node);
    if is_stopped {
        operation.services().for_each(release_followers);
    }
    HostError::check(failures)?;
    is_stopped.then_some(()).ok_or(ControlError::Superseded)
}

async fn remove(operation: &Operation, node: &Arc<Node>) -> Result<(), ControlError> {
    let stopped = stop(operation, node).await;
    {
        let tree = operation.registry.lock_if_open();
        let mut tree = tree.ok_or(ControlError::HostStopping)?;
        if !stays_stopped(node) {
            return stopped.and(Err(ControlError::Superseded));
        }
        // A service that failed to start may have gained a dependent while it was starting.
        check_not_named(node)?;
        operation.registry.remove(&mut tree, node);
    }
    Node::discard_all([node]);
    stopped
}
