//! The listening loop. Unlike `axum::serve`, it bounds what idle clients can hold, and owns its
//! connections' tasks.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// Leaves the process's file descriptors to its jobs. Further clients wait to be accepted.
const MAX_CONNECTIONS: usize = 256;
/// How long a connection may go without a whole request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long requests in flight may hold up a stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it closes the port and every connection.
#[derive(Debug)]
pub(crate) struct Server {
    stopping: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Server {
    pub(crate) fn spawn(listener: TcpListener, router: Router) -> Self {
        let stopping = CancellationToken::new();
        let task = tokio::spawn(accept(listener, router, stopping.clone()));
        Self {
            stopping,
            task: AbortOnDropHandle::new(task),
        }
    }

    pub(crate) async fn stop(self) {
        self.stopping.cancel();
        _ = self.task.await;
    }
}

async fn accept(mut listener: TcpListener, router: Router, stopping: CancellationToken) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = stopping.cancelled() => break,
            Some(_) = connections.join_next() => {}
            (stream, _) = Listener::accept(&mut listener), if connections.len() < MAX_CONNECTIONS => {
                connections.spawn(serve(stream, router.clone(), stopping.clone()));
            }
        }
    }
    drop(listener);
    _ = tokio::time::timeout(DRAIN_TIMEOUT, connections.join_all()).await;
}

/// A connection's errors are its client's, so they are not reported.
async fn serve(stream: TcpStream, router: Router, stopping: CancellationToken) {
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
    );
    if stopping
        .run_until_cancelled(&mut connection)
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
    }
}
