//! What a host offers its services.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::error::drop_contained;
use super::events::{ServiceEvent, ServiceEventKind};
use super::health::Health;
use super::lifetime::Lifetime;
use super::reload::Reloader;
use crate::clock::wall::Clock;
use crate::config::layered::Config;

/// A host's handles, given to each service's `attach`.
///
/// It is cheap to clone, and does not keep the host's services alive.
#[derive(Clone)]
pub struct HostContext {
    shared: Arc<SharedContext>,
    /// The state of the factory, if any, that made the service which was given this context.
    factory_state: Option<Weak<FactoryState>>,
}

/// State shared by the successive services that one factory makes. It is dropped with the factory.
#[derive(Default)]
pub(super) struct FactoryState {
    kept: OnceLock<Arc<dyn Any + Send + Sync>>,
    /// Set after the first service is attached, since options are applied after a service is added.
    pub(super) stop_timeout: OnceLock<Duration>,
}

struct SharedContext {
    lifetime: Lifetime,
    clock: Clock,
    health: Health,
    reloader: Reloader,
    /// Weak, since services hold contexts. Untyped, since the registry is built on the service
    /// traits, which are built on this type.
    registry: Weak<dyn Any + Send + Sync>,
}

impl HostContext {
    pub(super) fn new(config: Config, registry: Weak<dyn Any + Send + Sync>) -> Self {
        let lifetime = Lifetime::new();
        let shared = SharedContext {
            health: Health::new(lifetime.clone()),
            lifetime,
            clock: Clock::default(),
            reloader: Reloader::new(config),
            registry,
        };
        Self {
            shared: Arc::new(shared),
            factory_state: None,
        }
    }

    /// Follows the host's start-up and shutdown, and can ask it to stop.
    pub fn lifetime(&self) -> Lifetime {
        self.shared.lifetime.clone()
    }

    /// The host's wall clock.
    pub fn clock(&self) -> Clock {
        self.shared.clock.clone()
    }

    /// The configuration in force: the one last loaded or reloaded successfully.
    pub fn config(&self) -> Config {
        self.shared.reloader.config()
    }

    /// Service states, checks, readiness and liveness.
    pub fn health(&self) -> Health {
        self.shared.health.clone()
    }

    /// Watches and reloads the configuration.
    pub fn reloader(&self) -> Reloader {
        self.shared.reloader.clone()
    }

    pub(super) fn emit(&self, service: &str, kind: ServiceEventKind) {
        let event = || ServiceEvent {
            service: service.to_owned(),
            at: self.shared.clock.now(),
            kind: kind.clone(),
        };
        self.shared.health.listeners().emit(event, drop_contained);
    }

    pub(super) fn with_factory_state(&self, factory_state: &Arc<FactoryState>) -> Self {
        Self {
            shared: self.shared.clone(),
            factory_state: Some(Arc::downgrade(factory_state)),
        }
    }

    /// A value for the service that is being attached to hold. All services from one factory get the
    /// same value, so it lasts through restarts until the service is removed.
    pub(crate) fn kept_across_restarts<T: Any + Send + Sync>(
        &self,
        make: impl Fn() -> T,
    ) -> Arc<T> {
        let factory_state = self.factory_state.as_ref().and_then(Weak::upgrade);
        factory_state
            .and_then(|it| {
                it.kept
                    .get_or_init(|| Arc::new(make()))
                    .clone()
                    .downcast()
                    .ok()
            })
            .unwrap_or_else(|| Arc::new(make()))
    }

    /// The shutdown timeout, or the stop timeout of this service's factory if that is shorter.
    /// For a service that stops an inner service itself.
    pub(crate) fn stop_timeout(&self) -> Duration {
        let factory_state = self.factory_state.as_ref().and_then(Weak::upgrade);
        let own = factory_state.and_then(|it| it.stop_timeout.get().copied());
        (own.unwrap_or(Duration::MAX)).min(self.shared.lifetime.shutdown_timeout())
    }

    pub(super) fn registry<R: Any + Send + Sync>(&self) -> Option<Arc<R>> {
        self.shared.registry.upgrade()?.downcast().ok()
    }
}

impl fmt::Debug for HostContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostContext")
            .field("lifetime", &self.shared.lifetime)
            .finish_non_exhaustive()
    }
}
