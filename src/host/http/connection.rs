//! One client's connection, from its first request to its close.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{HeaderValue, Request, StatusCode, header};
use futures_util::TryFutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::socket;
use crate::clock::alarm::FOREVER;
use crate::host::lifetime::Lifetime;

/// A client that has just connected, or just had an answer, may have a request on its way. So a
/// stop leaves its connection open until it has been quiet for this long.
const LINGER: Duration = Duration::from_millis(500);

/// What the connections of one server share.
pub(super) struct ServerState {
    pub(super) router: Router,
    pub(super) idle_timeout: Duration,
    /// Fires at the service's turn to stop.
    pub(super) stopping: CancellationToken,
    pub(super) host: Option<Lifetime>,
}

impl ServerState {
    /// True from the beginning of the host's shutdown, so that clients leave in the unready delay.
    fn is_closing(&self) -> bool {
        self.host.as_ref().is_some_and(Lifetime::is_stopping) || self.stopping.is_cancelled()
    }
}

/// Ends when the connection has, even an upgraded one. Dropping the future closes it.
pub(super) async fn serve(server_state: Arc<ServerState>, stream: TcpStream, peer: SocketAddr) {
    // Without `TCP_NODELAY`, each small write of an event stream waits for the last one's ACK.
    let _ = stream.set_nodelay(true);
    let (socket, owner) = socket::share(stream);
    // A child token, so that a handler that cancels it does not stop the server.
    let token = server_state.stopping.child_token();
    let _tell_handlers = token.clone().drop_guard();
    let router = TowerToHyperService::new(server_state.router.clone());
    let has_asked = AtomicBool::new(false);
    let service = service_fn(|mut request: Request<Incoming>| {
        has_asked.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(token.clone());
        request.extensions_mut().insert(ConnectInfo(peer));
        router.call(request).map_ok(|mut response| {
            if server_state.is_closing() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
                let close = HeaderValue::from_static("close");
                response.headers_mut().insert(header::CONNECTION, close);
            }
            response
        })
    });
    let requests = async {
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(server_state.idle_timeout.min(FOREVER))
                .serve_connection(TokioIo::new(socket), service)
                .with_upgrades()
        );
        let time_to_close = async {
            server_state.stopping.cancelled().await;
            tokio::time::sleep_until(owner.last_active() + LINGER).await;
        };
        tokio::select! {
            biased;
            result = &mut connection => result,
            () = time_to_close => {
                // A graceful shutdown in hyper would wait for the rest of a partial first request head.
                if !has_asked.load(Ordering::Relaxed) {
                    return Ok(());
                }
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    // Connection errors are caused by the client, so they are logged only at debug level.
    if let Err(error) = requests.await {
        tracing::debug!(%peer, %error, "connection ended");
    }
    owner.released().await;
}
