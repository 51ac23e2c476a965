//! A service and its settings, on the way into a host.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::context::{FactoryState, HostContext};
use super::ready::ReadySignal;
use super::restart::{Restart, Strategy};
use super::service::{BackgroundService, HostedService};

/// Anything that a host can run: a [`HostedService`] or a [`BackgroundService`], boxed or not, a
/// [`Factory`](crate::Factory) of either, or a [`Supervisor`](crate::Supervisor).
///
/// `Kind` is inferred, and decides which [options](crate::ServiceOptions) the service has. Only this
/// crate can implement the trait.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a service",
    label = "the host cannot run this",
    note = "a service is a value whose own type implements `HostedService` or `BackgroundService`",
    note = "an `Arc` of a service, or a reference to one, is not one: the host must own it. Pass the value, and keep what it shares in an `Arc` inside it",
    note = "a closure becomes a service with `service_fn(\"name\", closure)`",
    note = "a `MailboxService` becomes one with `mailbox.serve(value)` or `mailbox.factory(make)`",
    note = "a `JobSpec` goes to `host.scheduler().add_job(job)`",
    note = "if this is a `Result`, add a `?`"
)]
pub trait IntoService<Kind> {
    // `Spec` has no public path, which seals the trait.
    #[doc(hidden)]
    fn into_spec(self) -> Spec;
}

/// The kinds of [`IntoService`], by which the compiler refuses an option that cannot work. Users
/// never name them.
pub(crate) mod kind {
    /// A [`HostedService`](crate::HostedService).
    #[derive(Debug)]
    pub enum Hosted {}

    /// A [`BackgroundService`](crate::BackgroundService).
    #[derive(Debug)]
    pub enum Background {}

    /// A [`Factory`](crate::Factory) of services of the kind `K`.
    #[derive(Debug)]
    pub struct Fresh<K>(std::marker::PhantomData<K>);

    /// A [`Supervisor`](crate::Supervisor).
    #[derive(Debug)]
    pub enum Group {}

    /// The kinds that have an `execute`.
    #[diagnostic::on_unimplemented(message = "this option needs a `BackgroundService`")]
    pub trait Executes {}
    impl Executes for Background {}
    impl Executes for Fresh<Background> {}

    /// The kinds that can fail while the host runs.
    #[diagnostic::on_unimplemented(
        message = "this option needs a `BackgroundService` or a `Supervisor`"
    )]
    pub trait Supervised {}
    impl Supervised for Background {}
    impl<K> Supervised for Fresh<K> {}
    impl Supervised for Group {}

    /// The kinds that can be started afresh, even after a panic.
    #[diagnostic::on_unimplemented(
        message = "this service cannot be made again after a panic",
        note = "add it as `factory(|| MyService::new())`",
        note = "outside a supervisor, `restart_in_place` restarts the same value after an error",
        note = "a failed run of a `CronService` or its like restarts nothing: use `.job(|job| job.retry(..))`"
    )]
    pub trait Renewable {}
    impl<K> Renewable for Fresh<K> {}
    impl Renewable for Group {}
}

impl<S: HostedService> IntoService<kind::Hosted> for S {
    fn into_spec(self) -> Spec {
        Spec::leaf(self.into_instance(), None)
    }
}

impl<S: BackgroundService> IntoService<kind::Background> for S {
    fn into_spec(self) -> Spec {
        Spec::leaf(self.into_instance(), None)
    }
}

/// A value of either trait.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a `HostedService` nor a `BackgroundService`"
)]
pub trait IntoInstance<Kind> {
    fn into_instance(self) -> Instance;
}

impl<S: HostedService> IntoInstance<kind::Hosted> for S {
    fn into_instance(self) -> Instance {
        Instance::Hosted(Box::new(self))
    }
}

impl<S: BackgroundService> IntoInstance<kind::Background> for S {
    fn into_instance(self) -> Instance {
        Instance::Background(Box::new(self))
    }
}

#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub enum Instance {
    Hosted(Box<dyn HostedService>),
    Background(Box<dyn BackgroundService>),
}

impl Instance {
    pub(super) fn name(&self) -> String {
        match self {
            Self::Hosted(service) => service.name(),
            Self::Background(service) => service.name(),
        }
    }

    fn attach(&mut self, context: &HostContext) {
        match self {
            Self::Hosted(service) => service.attach(context),
            Self::Background(service) => service.attach(context),
        }
    }

    pub(super) fn runs_once(&self) -> bool {
        matches!(self, Self::Background(service) if service.runs_once())
    }
}

/// A service's factory. The call that uses it has a clone, so that a panic does not lose the factory.
#[derive(Clone)]
pub(super) struct Maker {
    make: Arc<Mutex<dyn FnMut() -> Instance + Send>>,
    factory_state: Arc<FactoryState>,
}

impl Maker {
    pub(super) fn new(make: impl FnMut() -> Instance + Send + 'static) -> Self {
        Self {
            make: Arc::new(Mutex::new(make)),
            factory_state: Arc::default(),
        }
    }

    pub(super) fn set_stop_timeout(&self, timeout: Duration) {
        self.factory_state.stop_timeout.get_or_init(|| timeout);
    }

    pub(super) fn make(&self) -> Instance {
        self.make.lock()()
    }

    pub(super) fn attach(&self, instance: &mut Instance, context: &HostContext) {
        instance.attach(&context.with_factory_state(&self.factory_state));
    }
}

#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub struct Spec {
    pub(super) name: String,
    /// A name that the user chose is never changed to make it unique.
    pub(super) name_is_chosen: bool,
    pub(super) settings: Settings,
    pub(super) body: Body,
}

pub(super) enum Body {
    Leaf(Instance, Option<Maker>),
    Group(Strategy, Vec<Spec>),
}

#[derive(Default)]
pub(super) struct Settings {
    /// If `None`, the supervisor's default policy applies, or `Escalate` outside a supervisor.
    pub(super) policy: Option<Policy>,
    pub(super) stop_timeout: Option<Duration>,
    pub(super) ready: Option<ReadySignal>,
    pub(super) ends_host: bool,
    /// If `None`, the service depends on everything before it.
    pub(super) depends_on: Option<Vec<String>>,
}

impl Settings {
    pub(super) fn is_default(&self) -> bool {
        matches!(
            self,
            Self {
                policy: None,
                stop_timeout: None,
                ready: None,
                ends_host: false,
                depends_on: None,
            }
        )
    }
}

#[derive(Clone, Copy)]
pub(super) enum Policy {
    Escalate,
    Ignore,
    Restart(Restart),
}

impl Spec {
    pub(super) fn new(name: String, body: Body) -> Self {
        Self {
            name,
            name_is_chosen: false,
            settings: Settings::default(),
            body,
        }
    }

    pub(super) fn leaf(instance: Instance, maker: Option<Maker>) -> Self {
        Self::new(instance.name(), Body::Leaf(instance, maker))
    }

    pub(super) fn attach(&mut self, context: &HostContext) {
        match &mut self.body {
            Body::Leaf(instance, None) => instance.attach(context),
            Body::Leaf(instance, Some(maker)) => maker.attach(instance, context),
            Body::Group(_, children) => children.iter_mut().for_each(|spec| spec.attach(context)),
        }
    }

    /// This and everything under it, parents first.
    pub(super) fn visit<E>(
        &mut self,
        visitor: &mut impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        visitor(self)?;
        match &mut self.body {
            Body::Leaf(..) => Ok(()),
            Body::Group(_, children) => children.iter_mut().try_for_each(|it| it.visit(visitor)),
        }
    }

    /// Why these settings cannot work.
    pub(super) fn fault(&self) -> Option<&'static str> {
        if self.name.trim().is_empty() {
            return Some("a service's name must not be blank");
        }
        match (&self.settings.policy, &self.body) {
            (Some(Policy::Restart(restart)), _) if restart.has_empty_window() => {
                Some("the window of a restart limit must not be zero")
            }
            (Some(Policy::Restart(_)), Body::Leaf(instance, None)) if instance.runs_once() => {
                Some("this service runs once; make it in a `factory` to restart it")
            }
            _ => None,
        }
    }
}
