//! Services that are restarted together.

use std::fmt;

use super::options::ServiceOptions;
use super::restart::{Restart, Strategy};
use super::spec::{Body, IntoService, Policy, Spec, kind};

/// A group of services that is added to a host, or to another supervisor, as one service.
///
/// Its services start in order and stop in reverse, unless they
/// [name their dependencies](ServiceOptions::depends_on). When one fails, it and those that the
/// [`Strategy`] names are stopped, and started afresh after the back-off. When one is past its
/// restart limit, the supervisor itself fails, and its own options decide what follows.
///
/// ```
/// use hostling::{Host, Strategy, Supervisor, factory, service_fn};
///
/// let stage = |name| factory(move || service_fn(name, |token| async move {
///     token.cancelled().await;
///     Ok(())
/// }));
/// let mut pipeline = Supervisor::new("pipeline", Strategy::RestForOne);
/// pipeline.add_hosted_service(stage("connection"));
/// pipeline.add_hosted_service(stage("consumer"));
/// Host::new().add_hosted_service(pipeline);
/// ```
#[must_use = "a supervisor does nothing until it is added to a host"]
pub struct Supervisor {
    name: String,
    strategy: Strategy,
    restart: Restart,
    children: Vec<Spec>,
}

impl Supervisor {
    /// An empty supervisor, whose services restart by [`Restart::on_failure`].
    pub fn new(name: impl Into<String>, strategy: Strategy) -> Self {
        Self {
            name: name.into(),
            strategy,
            restart: Restart::on_failure(),
            children: Vec::new(),
        }
    }

    /// Sets the policy of those of its services that have none of their own.
    pub fn default_restart(mut self, restart: Restart) -> Self {
        self.restart = restart;
        self
    }

    /// Adds a [`factory`](crate::factory) or another supervisor, and returns its options.
    pub fn add_hosted_service<Kind: kind::Renewable>(
        &mut self,
        service: impl IntoService<Kind>,
    ) -> ServiceOptions<'_, Kind> {
        ServiceOptions::new(service, &mut self.children)
    }
}

impl IntoService<kind::Group> for Supervisor {
    fn into_spec(mut self) -> Spec {
        for child in &mut self.children {
            (child.settings.policy).get_or_insert(Policy::Restart(self.restart));
        }
        Spec::new(self.name, Body::Group(self.strategy, self.children))
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervisor")
            .field("name", &self.name)
            .field("strategy", &self.strategy)
            .finish_non_exhaustive()
    }
}
