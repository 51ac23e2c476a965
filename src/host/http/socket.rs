//! A connection's socket, which the server can watch and close even while another task is using it.
//!
//! An upgrade, as to a WebSocket, hands the socket to a task that the server does not own.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

struct SharedSocket {
    stream: TcpStream,
    last_active: Instant,
}

/// The half that reads and writes.
pub(super) struct Socket {
    shared: Arc<Mutex<SharedSocket>>,
    _released: DropGuard,
}

/// The server's half. Dropping it closes the connection.
pub(super) struct SocketOwner {
    shared: Arc<Mutex<SharedSocket>>,
    released: CancellationToken,
}

pub(super) fn share(stream: TcpStream) -> (Socket, SocketOwner) {
    let shared = Arc::new(Mutex::new(SharedSocket {
        stream,
        last_active: Instant::now(),
    }));
    let released = CancellationToken::new();
    let socket = Socket {
        shared: shared.clone(),
        _released: released.clone().drop_guard(),
    };
    (socket, SocketOwner { shared, released })
}

impl SocketOwner {
    /// When it was accepted, or last written to.
    pub(super) fn last_active(&self) -> Instant {
        self.shared.lock().last_active
    }

    /// Waits until the [`Socket`] has been dropped.
    pub(super) async fn released(&self) {
        self.released.cancelled().await;
    }
}

impl Drop for SocketOwner {
    fn drop(&mut self) {
        // It fails only if the peer has gone already.
        let _ = SockRef::from(&self.shared.lock().stream).shutdown(Shutdown::Both);
    }
}

impl Socket {
    fn write_with<T>(&self, write: impl FnOnce(Pin<&mut TcpStream>) -> T) -> T {
        let mut shared = self.shared.lock();
        shared.last_active = Instant::now();
        write(Pin::new(&mut shared.stream))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.shared.lock().stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write_with(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write_with(|stream| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.shared.lock().stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.shared.lock().stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.shared.lock().stream).poll_shutdown(cx)
    }
}
