//! A service that runs on one node at a time.

use std::fmt;
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::gate::Gate;
use super::term::Term;
use crate::host::context::HostContext;
use crate::host::factory::factory;
use crate::host::service::BackgroundService;
use crate::host::spec::{IntoService, Spec, kind};
use crate::scheduler::engine::Engine;
use crate::scheduler::executor::gate::GateLimits;
use crate::scheduler::model::check_name;

/// Numbers the terms of a [`Singleton`]. Each token is greater than all earlier tokens, on any node.
///
/// A process that was frozen can wake and act before it learns that it has been replaced. Send the
/// token with each write, and have the receiver refuse one lower than the highest it has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FencingToken(u64);

impl FencingToken {
    /// The number, which fits a signed 64-bit column. Without a database store it is always 1.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for FencingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Runs a [`BackgroundService`] on one of the nodes that add it, while the others stand by.
///
/// A *term* is one period in which a node runs the service. Each term gets a fresh service, which is
/// started, executed and stopped. The service's token fires at shutdown, or when the node cannot renew
/// its lease. In the second case the service is dropped a fifth of the lease later, before another node
/// may begin. The token that is passed to `stop` fires at the service's
/// [`stop_timeout`](crate::ServiceOptions::stop_timeout), as for any service.
///
/// When the service returns or fails, the next node has its turn. As with any service, a failure
/// also stops this host by default; with `restart`, the node stands by again instead.
///
/// ```
/// use hostling::cluster::Singleton;
/// use hostling::{Host, Restart};
///
/// let poller = Singleton::from_fn("poller", |fence, token| async move {
///     println!("polling, in term {fence}");
///     token.cancelled().await;
///     Ok(())
/// });
/// Host::new().add_hosted_service(poller).restart(Restart::on_failure());
/// ```
#[must_use = "a service does nothing until it is added to a host"]
#[doc(alias("leader election", "distributed lock"))]
pub struct Singleton {
    name: String,
    make: Maker,
}

type Maker = Arc<Mutex<dyn FnMut(FencingToken) -> Box<dyn BackgroundService> + Send>>;

impl Singleton {
    /// Of the nodes that use the same `name`, one at a time runs the service. It is the service's name
    /// too.
    pub fn new<S: BackgroundService>(
        name: impl Into<String>,
        mut make: impl FnMut(FencingToken) -> S + Send + 'static,
    ) -> Self {
        let make = move |fence| Box::new(make(fence)) as Box<dyn BackgroundService>;
        Self {
            name: name.into(),
            make: Arc::new(Mutex::new(make)),
        }
    }

    /// A singleton that calls `term` for each term, with a token that means "please stop".
    pub fn from_fn<F, Fut>(name: impl Into<String>, mut term: F) -> Self
    where
        F: FnMut(FencingToken, CancellationToken) -> Fut + Send + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self::new(name, move |fence| {
            let stop = CancellationToken::new();
            let work = Box::pin(term(fence, stop.clone()));
            Stoppable { work, stop }
        })
    }
}

impl IntoService<kind::Fresh<kind::Background>> for Singleton {
    fn into_spec(self) -> Spec {
        let candidate = move || Candidate {
            name: self.name.clone(),
            make: self.make.clone(),
            host: None,
            stopping: None,
        };
        factory(candidate).into_spec()
    }
}

/// Adapts a future that was created with its own stop token to a `BackgroundService`.
struct Stoppable {
    work: BoxFuture<'static, anyhow::Result<()>>,
    stop: CancellationToken,
}

#[async_trait]
impl BackgroundService for Stoppable {
    async fn execute(&mut self, token: CancellationToken) -> anyhow::Result<()> {
        if let Some(result) = token.run_until_cancelled(&mut self.work).await {
            return result;
        }
        self.stop.cancel();
        (&mut self.work).await
    }
}

/// The service that each node runs for a singleton: it waits for the gate's permit, and runs each term.
struct Candidate {
    name: String,
    make: Maker,
    host: Option<(HostContext, Gate)>,
    /// The unfinished stop of the current term at shutdown. `stop` completes it, with the host's token.
    stopping: Option<Stoppable>,
}

#[async_trait]
impl BackgroundService for Candidate {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn attach(&mut self, context: &HostContext) {
        let rule = GateLimits {
            limit: Some(1),
            rate: None,
        };
        let name = format!("singleton/{}", self.name);
        self.host = Some((context.clone(), Gate::new(&Engine::of(context), name, rule)));
    }

    async fn start(&mut self, _: CancellationToken) -> anyhow::Result<()> {
        check_name("singleton's name", &self.name).map_err(anyhow::Error::msg)
    }

    async fn execute(&mut self, token: CancellationToken) -> anyhow::Result<()> {
        let (context, gate) = self
            .host
            .as_ref()
            .context("it was not attached to a host")?;
        while let Some(Some(gate_permit)) = token.run_until_cancelled(gate.acquire()).await {
            let fence = FencingToken(gate_permit.token);
            tracing::info!(%fence, "this node runs the singleton");
            let mut instance = (self.make.lock())(fence);
            instance.attach(context);
            let lost = gate_permit.lost.clone();
            let mut term = Term::new(instance, gate_permit, &token);
            let executed = term.start_and_execute().await;
            // The host applies its stop timeout only when it asked for the stop, so otherwise apply it
            // here.
            let timeout = (!token.is_cancelled()).then(|| context.stop_timeout());
            let mut stopping = Stoppable {
                stop: term.time_is_up.clone(),
                work: Box::pin(term.stop(timeout)),
            };
            let Some(stopped) = token.run_until_cancelled(&mut stopping.work).await else {
                self.stopping = Some(stopping);
                return executed;
            };
            executed.and(stopped)?;
            if !lost.is_cancelled() {
                break;
            }
            tracing::warn!(%fence, "this node has lost the singleton, and stands by");
        }
        Ok(())
    }

    async fn stop(&mut self, time_is_up: CancellationToken) -> anyhow::Result<()> {
        match self.stopping.take() {
            Some(mut stopping) => stopping.execute(time_is_up).await,
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Singleton {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Singleton").field(&self.name).finish()
    }
}
