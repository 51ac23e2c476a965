//! The listening loop. Unlike `axum::serve`, it bounds what clients can hold, and owns their tasks.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinError, JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::connection::{ServerState, serve};
use crate::Result;

/// The wait after a failure to accept, such as for lack of file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_secs(1);
/// The most connections accepted from the backlog at a stop. A shared socket's may never be empty.
const MAX_BACKLOG: usize = 4096;

/// Dropping it closes the port and every connection.
pub(super) struct Server {
    server_state: Arc<ServerState>,
    task: AbortOnDropHandle<JoinSet<()>>,
}

impl Server {
    pub(super) fn spawn(
        listener: TcpListener,
        server_state: ServerState,
        max_connections: usize,
    ) -> Self {
        let server_state = Arc::new(server_state);
        let accept = accept(listener, server_state.clone(), max_connections);
        Self {
            server_state,
            task: AbortOnDropHandle::new(tokio::spawn(accept.in_current_span())),
        }
    }

    /// Closes the port, and waits for the connections until `time_is_up`. Then it closes them too.
    pub(super) async fn stop(self, time_is_up: impl Future) -> Result<()> {
        self.server_state.stopping.cancel();
        let mut connections = self.task.await?;
        let all_ended = async {
            while let Some(ended) = connections.join_next().await {
                log_panic(ended);
            }
        };
        tokio::select! {
            biased;
            () = all_ended => {}
            _ = time_is_up => {
                tracing::warn!(count = connections.len(), "closing connections that are still in use");
                connections.shutdown().await;
            }
        }
        Ok(())
    }
}

/// Returns the connections that are open when the service is told to stop.
async fn accept(
    listener: TcpListener,
    server_state: Arc<ServerState>,
    max_connections: usize,
) -> JoinSet<()> {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            biased;
            () = server_state.stopping.cancelled() => break,
            Some(ended) = connections.join_next() => {
                log_panic(ended);
                continue;
            }
            accepted = listener.accept(), if connections.len() < max_connections => accepted,
        };
        match accepted {
            Ok((stream, peer)) => {
                connections.spawn(serve(server_state.clone(), stream, peer).in_current_span());
            }
            Err(error) if client_gave_up(&error) => {}
            Err(error) => {
                tracing::error!(%error, "cannot accept a connection");
                let pause = tokio::time::sleep(ACCEPT_BACKOFF);
                server_state.stopping.run_until_cancelled(pause).await;
            }
        }
    }
    if let Err(error) = accept_backlog(listener, &server_state, &mut connections) {
        tracing::error!(%error, "cannot accept the last connections");
    }
    connections
}

/// Accepts the clients in the backlog. They are already connected, and closing would reset them.
fn accept_backlog(
    listener: TcpListener,
    server_state: &Arc<ServerState>,
    connections: &mut JoinSet<()>,
) -> io::Result<()> {
    // Accepts from the OS directly, since tokio may not have been told of the latest connections yet.
    let listener = listener.into_std()?;
    for _ in 0..MAX_BACKLOG {
        match listener.accept() {
            Ok((stream, peer)) => {
                stream.set_nonblocking(true)?;
                let stream = TcpStream::from_std(stream)?;
                connections.spawn(serve(server_state.clone(), stream, peer).in_current_span());
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) if client_gave_up(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn client_gave_up(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionAborted, ConnectionReset};
    matches!(error.kind(), ConnectionAborted | ConnectionReset)
}

fn log_panic(ended: Result<(), JoinError>) {
    if let Err(error) = ended {
        tracing::error!(%error, "a request's handler panicked");
    }
}
