//! One service's settings.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use super::ready::ReadySignal;
use super::restart::Restart;
use super::spec::{IntoService, Policy, Spec, kind};

/// Where a service goes once its options are set.
pub(super) trait Destination: Send {
    fn accept(&mut self, spec: Spec);
}

impl Destination for Vec<Spec> {
    fn accept(&mut self, spec: Spec) {
        self.push(spec);
    }
}

/// The options of the service that is being added. They take effect at the end of the statement.
///
/// An option that cannot work does not compile:
///
/// | Option | Needs |
/// | --- | --- |
/// | `restart` | a [`factory`](crate::factory) or a [`Supervisor`](crate::Supervisor) |
/// | `restart_in_place` | a [`BackgroundService`](crate::BackgroundService) |
/// | `ignore_failure`, `escalate_failure` | any of those |
/// | `ready_when`, `ends_host` | a `BackgroundService`, or a factory of them |
///
/// ```
/// use hostling::{Host, service_fn};
/// use std::time::Duration;
///
/// let mut host = Host::new();
/// host.add_hosted_service(service_fn("import", |_| async { Ok(()) }))
///     .stop_timeout(Duration::from_secs(5))
///     .ends_host();
/// ```
pub struct ServiceOptions<'a, Kind> {
    /// Present until the drop.
    spec: Option<Spec>,
    destination: &'a mut dyn Destination,
    kind: PhantomData<fn() -> Kind>,
}

impl<'a, Kind> ServiceOptions<'a, Kind> {
    pub(super) fn new(service: impl IntoService<Kind>, to: &'a mut dyn Destination) -> Self {
        Self {
            spec: Some(service.into_spec()),
            destination: to,
            kind: PhantomData,
        }
    }

    fn edit(mut self, change: impl FnOnce(&mut Spec)) -> Self {
        if let Some(spec) = &mut self.spec {
            change(spec);
        }
        self
    }

    fn policy(self, policy: Policy) -> Self {
        self.edit(|spec| spec.settings.policy = Some(policy))
    }

    /// Replaces the service's own name. No other service of the host may have the new name.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.edit(|spec| {
            spec.name = name.into();
            spec.name_is_chosen = true;
        })
    }

    /// Names the services or supervisors that this one needs, in place of everything added before
    /// it. It starts once they have started, and they stop only after it has, also when they are
    /// [stopped by name](crate::Services::stop). Calls add up.
    ///
    /// Each must have been added earlier, or the host refuses to start. In a supervisor, a service
    /// also needs whatever the supervisor does.
    ///
    /// ```
    /// # use hostling::{Host, service_fn};
    /// # let service = |name| service_fn(name, |_| async { Ok(()) });
    /// let mut host = Host::new();
    /// host.add_hosted_service(service("db"));
    /// host.add_hosted_service(service("cache")).independent(); // starts beside db
    /// host.add_hosted_service(service("indexer")).depends_on(["db"]);
    /// host.add_hosted_service(service("web")); // after all three
    /// ```
    pub fn depends_on(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = names.into_iter().map(|name| name.as_ref().to_owned());
        self.edit(|spec| (spec.settings.depends_on.get_or_insert_default()).extend(names))
    }

    /// Says that the service needs none of those added before it, so that it starts and stops
    /// beside them. It is [`depends_on`](Self::depends_on) with no names.
    pub fn independent(self) -> Self {
        self.depends_on([""; 0])
    }

    /// Gives each of the service's stop calls a deadline of its own, counted from its turn. The
    /// host's deadline still applies. On a supervisor, it is the default for each of its services.
    pub fn stop_timeout(self, timeout: Duration) -> Self {
        self.edit(|spec| spec.settings.stop_timeout = Some(timeout))
    }

    /// Restarts the service from its factory, or a supervisor's services from theirs.
    pub fn restart(self, restart: Restart) -> Self
    where
        Kind: kind::Renewable,
    {
        self.policy(Policy::Restart(restart))
    }

    /// Logs a failure and carries on without the service. Its health is `Failed`.
    pub fn ignore_failure(self) -> Self
    where
        Kind: kind::Supervised,
    {
        self.policy(Policy::Ignore)
    }

    /// Makes a failure the supervisor's own, with no restart first. Outside a supervisor this is
    /// the default, and stops the host.
    pub fn escalate_failure(self) -> Self
    where
        Kind: kind::Supervised,
    {
        self.policy(Policy::Escalate)
    }

    /// Holds up the services that depend on this one until the signal is given, or until `execute`
    /// has ended and will not be restarted. The wait counts towards the start timeout.
    pub fn ready_when(self, signal: ReadySignal) -> Self
    where
        Kind: kind::Executes,
    {
        self.edit(|spec| spec.settings.ready = Some(signal))
    }

    /// Stops the host, without an error, when `execute` returns `Ok` of its own accord.
    pub fn ends_host(self) -> Self
    where
        Kind: kind::Executes,
    {
        self.edit(|spec| spec.settings.ends_host = true)
    }
}

impl ServiceOptions<'_, kind::Background> {
    /// Restarts the same value, with whatever state it has: `stop`, `start`, then `execute` again.
    ///
    /// A panic leaves no value to restart, so it stops the host. To survive panics, add a
    /// [`factory`](crate::factory) and use [`restart`](Self::restart).
    pub fn restart_in_place(self, restart: Restart) -> Self {
        self.policy(Policy::Restart(restart))
    }
}

impl<Kind> Drop for ServiceOptions<'_, Kind> {
    fn drop(&mut self) {
        if let Some(spec) = self.spec.take() {
            self.destination.accept(spec);
        }
    }
}

impl<Kind> fmt::Debug for ServiceOptions<'_, Kind> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceOptions").finish_non_exhaustive()
    }
}
