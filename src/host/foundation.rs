//! The typed slot, through which the built-in services find what they share in one host.

use std::any::TypeId;
use std::sync::Arc;

use super::context::HostContext;
use super::node::{Node, Origin};
use super::operation::Operation;
use super::registry::Registry;
use super::service::HostedService;
use super::spec::{Instance, Spec};

impl HostContext {
    /// This host's value of type `T`. The first call makes it, with the service that runs it.
    ///
    /// That service is a *foundation*. It starts before, and stops after, every ordinary service,
    /// and its `stopping` hook ends before any `stop` begins. If start-up has already begun, it is
    /// started now, and services that are added later wait for it. If shutdown has, it never is.
    /// `make` may ask for another foundation, which then starts first.
    pub(crate) fn foundation<T: Clone + Send + Sync + 'static, S: HostedService>(
        &self,
        make: impl FnOnce(&HostContext) -> (T, S),
    ) -> T {
        let Some(registry) = self.registry::<Registry>() else {
            return make(self).0;
        };
        let slot = (registry.slots.lock().entry(TypeId::of::<T>()).or_default()).clone();
        let value = slot.get_or_init(|| {
            let (value, service) = make(self);
            lay(
                &registry,
                Spec::leaf(Instance::Hosted(Box::new(service)), None),
            );
            Box::new(value)
        });
        let value = value.downcast_ref::<T>();
        value.expect("slots are keyed by their type").clone()
    }
}

fn lay(registry: &Arc<Registry>, mut spec: Spec) {
    spec.attach(&registry.context);
    let node = Node::build(0, spec, Origin::Foundation);
    let Some(mut tree) = registry.lock_if_open() else {
        return;
    };
    tree.foundations.push(node.clone());
    if tree.runtime.is_none() {
        return;
    }
    registry.late_foundations.send_modify(|count| *count += 1);
    let operation = Operation::claim(registry, registry.clone(), &[node], false);
    let late = registry.late_foundations.clone();
    tree.spawn(async move {
        operation.start_or_fail_host().await;
        late.send_modify(|count| *count -= 1);
    });
}
