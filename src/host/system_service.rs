//! System services, and the one value of each type that a host's built-in services share.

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
    /// That service is a *system service*. It starts before, and stops after, every ordinary service,
    /// and its `stopping` hook ends before any `stop` begins. If start-up has already begun, it is
    /// started now, and services added later wait for it. If shutdown has begun, it is never started.
    /// `make` may ask for another system service, which then starts first.
    pub(crate) fn system_service<T: Clone + Send + Sync + 'static, S: HostedService>(
        &self,
        make: impl FnOnce(&HostContext) -> (T, S),
    ) -> T {
        let Some(registry) = self.registry::<Registry>() else {
            return make(self).0;
        };
        let slot = (registry.slots.lock().entry(TypeId::of::<T>()).or_default()).clone();
        let value = slot.get_or_init(|| {
            let (value, service) = make(self);
            add_to_tree(
                &registry,
                Spec::leaf(Instance::Hosted(Box::new(service)), None),
            );
            Box::new(value)
        });
        let value = value.downcast_ref::<T>();
        value.expect("slots are keyed by their type").clone()
    }
}

fn add_to_tree(registry: &Arc<Registry>, mut spec: Spec) {
    spec.attach(&registry.context);
    let node = Node::build(0, spec, Origin::System);
    let Some(mut tree) = registry.lock_if_open() else {
        return;
    };
    tree.system_services.push(node.clone());
    if tree.runtime.is_none() {
        return;
    }
    registry
        .late_system_services
        .send_modify(|count| *count += 1);
    let operation = Operation::to_start(registry, [&node]);
    let late = registry.late_system_services.clone();
    tree.spawn(async move {
        operation.start_or_fail_host().await;
        late.send_modify(|count| *count -= 1);
    });
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use async_trait::async_trait;
    use parking_lot::Mutex;
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::Result;
    use crate::host::entry::Host;

    type Log = Arc<Mutex<Vec<String>>>;

    /// Notes the end of each call, which takes that many seconds.
    struct Noted(&'static str, u64, Log);

    impl Noted {
        async fn note(&self, call: &str) -> Result<()> {
            tokio::time::sleep(Duration::from_secs(self.1)).await;
            self.2.lock().push(format!("{}.{call}", self.0));
            Ok(())
        }
    }

    #[async_trait]
    impl HostedService for Noted {
        async fn start(&mut self, _: CancellationToken) -> Result<()> {
            self.note("start").await
        }

        async fn stopping(&mut self, _: CancellationToken) -> Result<()> {
            self.note("stopping").await
        }

        async fn stop(&mut self, _: CancellationToken) -> Result<()> {
            self.note("stop").await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_system_service_surrounds_ordinary_services_whenever_it_is_first_wanted() {
        for is_late in [false, true] {
            let log = Log::default();
            let mut host = Host::new();
            host.concurrent_start(true).concurrent_stop(true);
            if is_late {
                host.start().await.unwrap();
            }
            for value in [1, 2] {
                let make = |_: &HostContext| (value, Noted("base", 2, log.clone()));
                assert_eq!(host.context().system_service(make), 1);
            }
            host.services()
                .add(Noted("user", 1, log.clone()))
                .await
                .unwrap();
            host.start().await.unwrap();
            assert_eq!(host.health().services().len(), 1);
            host.stop().await.unwrap();
            assert_eq!(
                log.lock().join(" "),
                "base.start user.start user.stopping base.stopping user.stop base.stop"
            );
        }
    }
}
