//! The dashboard as a hosted service.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use hostling::{CancellationToken, HostContext, HostedService, HttpService, Result, async_trait};
use tempfile::TempPath;

use crate::routes::Routes;
use crate::service_output::ServiceOutput;
use crate::token::Token;
use crate::token_file;

/// Leaves the process's file descriptors to its jobs. Further clients wait to be accepted.
const MAX_CONNECTIONS: usize = 256;
/// How long a connection may go without a whole request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long requests in flight may hold up a stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves the dashboard on a port of its own, over plain HTTP.
///
/// Add it before other services, so that the probes answer while those start and stop.
///
/// Given no token, it makes one and writes it to a temporary file that only this user can read.
/// The log names the file, which is removed at shutdown.
///
/// ```
/// use hostling::Host;
/// use hostling_dashboard::Dashboard;
///
/// let dashboard = Dashboard::new("127.0.0.1:9190").token_file("dashboard.token");
/// Host::new().add_hosted_service(dashboard.read_only(true));
/// ```
#[derive(Debug)]
#[must_use = "a dashboard does nothing until it is added to a host"]
pub struct Dashboard {
    address: String,
    listener: Option<std::net::TcpListener>,
    source: TokenSource,
    read_only: bool,
    service_output: ServiceOutput,
    context: Option<HostContext>,
    /// Outlives a restart of the service, so that the token and the metrics do.
    prepared: Option<Prepared>,
    server: Option<HttpService>,
}

#[derive(Debug)]
enum TokenSource {
    Given(Token),
    File(PathBuf),
    Generated,
}

#[derive(Debug)]
struct Prepared {
    router: Router,
    generated_token: Option<TempPath>,
}

impl Dashboard {
    /// A dashboard that listens on a host and port, such as `"127.0.0.1:9190"`.
    pub fn new(address: impl ToString) -> Self {
        Self {
            address: address.to_string(),
            listener: None,
            source: TokenSource::Generated,
            read_only: false,
            service_output: ServiceOutput::default(),
            context: None,
            prepared: None,
            server: None,
        }
    }

    /// A dashboard on a socket that is bound already, as when the system is to choose the port.
    pub fn from_listener(listener: std::net::TcpListener) -> std::io::Result<Self> {
        let address = listener.local_addr()?;
        Ok(Self {
            listener: Some(listener),
            ..Self::new(address)
        })
    }

    /// The token that opens it.
    pub fn token(mut self, token: Token) -> Self {
        self.source = TokenSource::Given(token);
        self
    }

    /// Reads the token from a file at start-up. A missing file is made, with a new token that only
    /// this user can read, and is kept.
    pub fn token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.source = TokenSource::File(path.into());
        self
    }

    /// Shows what services write to `output`.
    pub fn service_output(mut self, output: ServiceOutput) -> Self {
        self.service_output = output;
        self
    }

    /// Refuses every action, and leaves its button off the page.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    fn make_server(&mut self, router: Router) -> Result<HttpService> {
        let server = match self.listener.take() {
            Some(listener) => HttpService::from_listener(listener, router)?,
            None => HttpService::new(&self.address, router),
        };
        Ok(server
            .max_connections(MAX_CONNECTIONS)
            .idle_timeout(IDLE_TIMEOUT)
            .drain_timeout(DRAIN_TIMEOUT))
    }

    fn prepare(&self) -> Result<Prepared> {
        let context = self.context.as_ref();
        let context = context.context("the dashboard was not added to a host")?;
        let (token, generated_token) = match &self.source {
            TokenSource::Given(token) => (token.clone(), None),
            TokenSource::File(path) => (token_file::read_or_create(path)?, None),
            TokenSource::Generated => {
                token_file::temporary().map(|(token, path)| (token, Some(path)))?
            }
        };
        let routes = Routes::new(context, token)
            .read_only(self.read_only)
            .service_output(self.service_output.clone());
        Ok(Prepared {
            router: routes.into_router(),
            generated_token,
        })
    }
}

#[async_trait]
impl HostedService for Dashboard {
    fn name(&self) -> String {
        "dashboard".into()
    }

    fn attach(&mut self, context: &HostContext) {
        self.context = Some(context.clone());
    }

    async fn start(&mut self, give_up: CancellationToken) -> Result {
        let prepared = self.prepared.take().map_or_else(|| self.prepare(), Ok)?;
        let router = prepared.router.clone();
        self.prepared = Some(prepared);
        let mut server = self.make_server(router)?;
        server.start(give_up).await?;
        let address = server.local_addr().get().context("it is not listening")?;
        let token_file = match &self.source {
            TokenSource::File(path) => Some(path.as_path()),
            _ => (self.prepared.as_ref()).and_then(|it| it.generated_token.as_deref()),
        };
        tracing::info!(
            token_file = token_file.map(tracing::field::debug),
            "the dashboard is at http://{address}/"
        );
        self.server = Some(server);
        Ok(())
    }

    async fn stop(&mut self, time_is_up: CancellationToken) -> Result {
        if let Some(mut server) = self.server.take() {
            server.stop(time_is_up).await?;
        }
        if (self.context.as_ref()).is_some_and(|context| context.lifetime().is_stopping()) {
            self.prepared = None;
        }
        Ok(())
    }
}
