//! A service that runs on one node at a time.

use std::fmt;
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::gate::Gate;
use crate::host::context::HostContext;
use crate::host::error::Cancelled;
use crate::host::factory::factory;
use crate::host::service::BackgroundService;
use crate::host::spec::{IntoService, Spec, kind};
use crate::scheduler::engine::Engine;
use crate::scheduler::executor::gate::{Hold, Rule};
use crate::scheduler::model::check_name;

/// Numbers the terms of a [`Singleton`]: each is greater than all before it, on whichever node.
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
/// Each term gets a fresh service, which is started, executed and stopped. Its token fires at
/// shutdown, or when the node cannot renew its lease; in that case it is dropped a fifth of the
/// lease later, before another node may begin.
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
    /// Nodes that use the same `name` stand in for each other. It is the service's name too.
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
            Term { work, stop }
        })
    }
}

impl IntoService<kind::Fresh<kind::Background>> for Singleton {
    fn into_spec(self) -> Spec {
        let candidate = move || Candidate {
            name: self.name.clone(),
            make: self.make.clone(),
            host: None,
        };
        factory(candidate).into_spec()
    }
}

/// One call of a closure, as a service.
struct Term {
    work: BoxFuture<'static, anyhow::Result<()>>,
    stop: CancellationToken,
}

#[async_trait]
impl BackgroundService for Term {
    async fn execute(&mut self, token: CancellationToken) -> anyhow::Result<()> {
        if let Some(result) = token.run_until_cancelled(&mut self.work).await {
            return result;
        }
        self.stop.cancel();
        (&mut self.work).await
    }
}

/// This node's part in a singleton: standing by, and serving its terms.
struct Candidate {
    name: String,
    make: Maker,
    host: Option<(HostContext, Gate)>,
}

#[async_trait]
impl BackgroundService for Candidate {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn attach(&mut self, context: &HostContext) {
        let rule = Rule {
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
        while let Some(Some(hold)) = token.run_until_cancelled(gate.pass()).await {
            let fence = FencingToken(hold.token);
            tracing::info!(%fence, "this node runs the singleton");
            let mut instance = (self.make.lock())(fence);
            instance.attach(context);
            serve_term(instance, &hold, &token, context).await?;
            if !hold.lost.is_cancelled() {
                break;
            }
            tracing::warn!(%fence, "this node has lost the singleton, and stands by");
        }
        Ok(())
    }
}

async fn serve_term(
    mut service: Box<dyn BackgroundService>,
    hold: &Hold,
    token: &CancellationToken,
    context: &HostContext,
) -> anyhow::Result<()> {
    let (please_stop, time_is_up) = (token.child_token(), CancellationToken::new());
    let is_asked = |error: &anyhow::Error| please_stop.is_cancelled() && Cancelled::caused(error);
    let excuse = |error| if is_asked(&error) { Ok(()) } else { Err(error) };
    let life = async {
        if let Err(error) = service.start(please_stop.clone()).await {
            return excuse(error);
        }
        let executed = service.execute(please_stop.clone()).await.or_else(excuse);
        executed.and(service.stop(time_is_up.clone()).await.or_else(excuse))
    };
    let loss = async {
        hold.lost.cancelled().await;
        please_stop.cancel();
        sleep(hold.notice / 2).await;
        time_is_up.cancel();
        sleep(hold.notice / 2).await;
    };
    let shutdown = async {
        token.cancelled().await;
        sleep_until(context.lifetime().stop_deadline()).await;
        time_is_up.cancel();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = loss => Ok(()),
        () = shutdown => Ok(()),
        result = life => result,
    }
}

impl fmt::Debug for Singleton {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Singleton").field(&self.name).finish()
    }
}
