//! Services that can be made again.

use std::fmt;

use super::spec::{IntoInstance, IntoService, Maker, Spec, kind};

/// Gives the host a way to make a service, so that each restart begins from fresh state.
///
/// `make` runs once when the service is added, and again before each restart, after the old value
/// has been dropped. Each value gets its own `attach`. Set-up that can fail belongs in `start`.
///
/// ```
/// use hostling::{Host, Restart, factory, service_fn};
///
/// let mut host = Host::new();
/// let consumer = factory(|| service_fn("consumer", |token| async move {
///     token.cancelled().await;
///     Ok(())
/// }));
/// host.add_hosted_service(consumer).restart(Restart::on_failure());
/// ```
pub fn factory<S>(make: impl FnMut() -> S + Send + 'static) -> Factory<S> {
    Factory {
        make: Box::new(make),
    }
}

/// What [`factory`] returns.
#[must_use = "a factory does nothing until it is added to a host"]
pub struct Factory<S> {
    make: Box<dyn FnMut() -> S + Send>,
}

impl<K, S: IntoInstance<K> + 'static> IntoService<kind::Fresh<K>> for Factory<S> {
    fn into_spec(mut self) -> Spec {
        let maker = Maker::new(move || (self.make)().into_instance());
        Spec::leaf(maker.make(), Some(maker))
    }
}

impl<S> fmt::Debug for Factory<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Factory<{}>", std::any::type_name::<S>())
    }
}
