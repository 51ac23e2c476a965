//! The hosted service and its settings.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use axum::Router;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::connection::ServerState;
use super::server::Server;
use crate::Result;
use crate::clock::alarm;
use crate::host::context::HostContext;
use crate::host::lifetime::Lifetime;
use crate::host::service::HostedService;

/// Serves an axum router over plain HTTP/1.
///
/// It binds in `start`, so a port in use fails start-up. At its turn in the shutdown it stops
/// accepting and finishes its requests. Connections that are still open at the deadline are closed.
///
/// Each request has two extensions. `Extension<CancellationToken>` fires at that turn, or when the
/// connection ends, and tells an event stream or a WebSocket to finish. `ConnectInfo<SocketAddr>`
/// is the client's address. An upgraded connection is awaited until its handler drops it.
///
/// ```
/// use axum::{Router, routing::get};
/// use hostling::{Host, HttpService, Result};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<()> {
/// let mut host = Host::new();
/// let app = Router::new().route("/", get(async || "hello"));
/// let web = HttpService::new("127.0.0.1:0", app.merge(host.health().probes()));
/// let address = web.local_addr();
/// host.add_hosted_service(web);
///
/// host.start().await?;
/// assert!(address.get().is_some_and(|address| address.port() != 0));
/// host.stop().await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "an HTTP service does nothing until it is added to a host"]
pub struct HttpService {
    address: String,
    listener: Option<std::net::TcpListener>,
    router: Router,
    max_connections: usize,
    idle_timeout: Duration,
    drain_timeout: Option<Duration>,
    bound: watch::Sender<Option<SocketAddr>>,
    host: Option<Lifetime>,
    server: Option<Server>,
}

impl HttpService {
    /// A service that listens on a host and port, such as `"0.0.0.0:8080"`. With port 0, the system
    /// chooses one at each start.
    pub fn new(address: impl ToString, router: Router) -> Self {
        Self {
            address: address.to_string(),
            listener: None,
            router,
            max_connections: 10_000,
            // Longer than the minute for which load balancers commonly reuse a connection.
            idle_timeout: Duration::from_secs(75),
            drain_timeout: None,
            bound: watch::Sender::new(None),
            host: None,
            server: None,
        }
    }

    /// A service on a socket that is listening already, such as one shared with the process that
    /// this one replaces. A restart binds the same address anew.
    pub fn from_listener(listener: std::net::TcpListener, router: Router) -> std::io::Result<Self> {
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        Ok(Self {
            listener: Some(listener),
            ..Self::new(address, router)
        })
    }

    /// Makes further clients wait to be accepted while this many are connected. The default is
    /// 10,000.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count;
        self
    }

    /// Closes a connection that takes this long to send the head of its next request. The default
    /// is 75 s.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = timeout;
        self
    }

    /// Closes the connections that are still open this long into a stop, with only a warning. By
    /// default they have until the host's deadline, and missing that makes `Host::run` fail.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.drain_timeout = Some(timeout);
        self
    }

    /// A handle that tells the address, once the service is in a host and has started.
    pub fn local_addr(&self) -> LocalAddr {
        LocalAddr(self.bound.subscribe())
    }

    async fn bind(&mut self) -> std::io::Result<TcpListener> {
        match self.listener.take() {
            Some(listener) => TcpListener::from_std(listener),
            None => TcpListener::bind(self.address.trim()).await,
        }
    }
}

#[async_trait]
impl HostedService for HttpService {
    fn attach(&mut self, context: &HostContext) {
        self.host = Some(context.lifetime());
    }

    async fn start(&mut self, _: CancellationToken) -> Result<()> {
        ensure!(self.max_connections > 0, "`max_connections` must not be 0");
        ensure!(
            !self.idle_timeout.is_zero(),
            "`idle_timeout` must not be zero"
        );
        let bound = self.bind().await;
        let listener = bound.with_context(|| format!("cannot listen on {:?}", self.address))?;
        let address = listener.local_addr()?;
        let server_state = ServerState {
            router: self.router.clone(),
            idle_timeout: self.idle_timeout,
            stopping: CancellationToken::new(),
            host: self.host.clone(),
        };
        self.server = Some(Server::spawn(listener, server_state, self.max_connections));
        self.bound.send_replace(Some(address));
        tracing::info!("listening on {address}");
        Ok(())
    }

    async fn stop(&mut self, time_is_up: CancellationToken) -> Result<()> {
        self.bound.send_replace(None);
        let Some(server) = self.server.take() else {
            return Ok(());
        };
        let drained = alarm::or_never(self.drain_timeout.map(tokio::time::sleep));
        server.stop(time_is_up.run_until_cancelled(drained)).await
    }
}

impl fmt::Debug for HttpService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpService")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}

/// Where an [`HttpService`] is listening.
#[derive(Clone, Debug)]
pub struct LocalAddr(watch::Receiver<Option<SocketAddr>>);

impl LocalAddr {
    /// The address, or `None` before the service has started and once it has been told to stop.
    pub fn get(&self) -> Option<SocketAddr> {
        self.0.has_changed().ok().and(*self.0.borrow())
    }
}
