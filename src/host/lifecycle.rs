//! The order of start-up and shutdown.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::call::Caller;
use super::error::{Failure, Phase};
use super::graph::Graph;
use super::phase::{self, StartLimit};
use super::record::ServiceState;
use super::registry::{LifecycleSettings, Registry, Tree};
use crate::clock::alarm;

/// Begins start-up, and returns the future that runs the host until it has stopped.
pub(super) fn begin(registry: Arc<Registry>) -> impl Future<Output = ()> + Send + 'static {
    let timing = *registry.timing.lock();
    if let Err(error) = check(&timing, registry.lifetime.shutdown_timeout()) {
        registry.failures.push(Failure::setup("host", error));
    }
    if !registry.failures.is_empty() {
        registry.lifetime.stop();
    }
    let plan = {
        let mut tree = registry.lock();
        tree.runtime = Some(Handle::current());
        ServiceOrder::new(&tree, timing.concurrent_start)
    };
    let caller = Caller {
        context: registry.context.clone(),
        exit_handler: registry.clone(),
        failures: registry.failures.clone(),
    };
    async move {
        let lifetime = &registry.lifetime;
        let limit = StartLimit::new(lifetime.start_token().clone(), timing.start_timeout);
        start_up(&caller, plan, &limit).await;
        if !limit.token.is_cancelled() && lifetime.announce_started() {
            tracing::info!("host started");
            lifetime.stopping().await;
        }
        lifetime.stop();
        tracing::info!("host stopping");
        shut_down(&registry, &caller).await;
        tracing::info!("host stopped");
        registry.announce_stopped();
    }
}

fn check(timing: &LifecycleSettings, shutdown_timeout: Duration) -> anyhow::Result<()> {
    let delay = timing.unready_delay;
    ensure!(
        delay.is_zero() || delay < shutdown_timeout,
        "the unready delay ({delay:?}) must be shorter than the shutdown timeout ({shutdown_timeout:?})"
    );
    ensure!(
        timing.start_timeout != Some(Duration::ZERO),
        "the start timeout must not be zero"
    );
    Ok(())
}

struct ServiceOrder {
    system_services: Graph,
    services: Graph,
}

impl ServiceOrder {
    fn new(tree: &Tree, concurrent: bool) -> Self {
        Self {
            system_services: Graph::in_order(tree.system_services.clone()),
            services: Graph::of(&tree.roots, concurrent),
        }
    }
}

async fn start_up(caller: &Caller, plan: ServiceOrder, limit: &StartLimit) {
    let (system_services, services) = (&plan.system_services, &plan.services);
    for (graph, phase) in [
        (system_services, Phase::Starting),
        (system_services, Phase::Start),
        (services, Phase::Starting),
        (services, Phase::Start),
        (system_services, Phase::Started),
        (services, Phase::Started),
    ] {
        phase::start(caller, graph, phase, limit).await;
    }
}

async fn shut_down(registry: &Registry, caller: &Caller) {
    let timing = *registry.timing.lock();
    let deadline = registry.lifetime.stop_deadline();
    if registry.lifetime.is_started() {
        let delay = alarm::deadline(Instant::now(), timing.unready_delay);
        alarm::sleep_until(delay.min(deadline)).await;
    }
    end_operations(registry, deadline).await;

    let plan = ServiceOrder::new(&registry.lock(), timing.concurrent_stop);
    let (system_services, services) = (&plan.system_services, &plan.services);
    for (graph, phase) in [
        (services, Phase::Stopping),
        (system_services, Phase::Stopping),
        (services, Phase::Stop),
        (services, Phase::Stopped),
        (system_services, Phase::Stop),
        (system_services, Phase::Stopped),
    ] {
        phase::stop(caller, graph, phase, deadline).await;
    }
    for node in services.items() {
        (node.record).set_state_if(ServiceState::Stopped, |it| it == ServiceState::Restarting);
    }
}

/// Shutdown has cancelled these operations, so each ends when its current call does, provided that
/// a runtime worker is free to run it.
async fn end_operations(registry: &Registry, deadline: Instant) {
    let mut operations = std::mem::take(&mut registry.lock().operations);
    tokio::select! {
        biased;
        () = async { while operations.join_next().await.is_some() {} } => {}
        () = alarm::sleep_until(phase::latest_end(deadline)) => {}
    }
}
