//! What the host tells its listeners about services.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::Stream;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::error::Failure;

/// More than the whole life of 10,000 services. A queue takes memory only for what is in it.
const MAX_BEHIND: usize = 65_536;

/// Something that happened to a service.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServiceEvent {
    /// The name of the service or supervisor.
    pub service: String,
    /// When, by the host's clock.
    pub at: Timestamp,
    /// What happened.
    pub kind: ServiceEventKind,
}

/// What happened to a service. A supervisor has only `Failed`, `Restarting` and `GaveUp`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ServiceEventKind {
    /// Its `start` is being called.
    Starting,
    /// It is running.
    #[non_exhaustive]
    Started {
        /// How long `start` and any wait for its [`ReadySignal`](crate::ReadySignal) took.
        took: Duration,
    },
    /// Its `execute` returned `Ok` of its own accord.
    Finished,
    /// A call failed, panicked or missed its deadline.
    Failed(Failure),
    /// Its restart policy will start it again.
    #[non_exhaustive]
    Restarting {
        /// The back-off.
        delay: Duration,
        /// How many restarts there have been since it last ran steadily, this one included.
        in_a_row: u32,
    },
    /// Its restart policy will not start it again, so the failure escalates.
    #[non_exhaustive]
    GaveUp {
        /// Why not.
        reason: String,
    },
    /// It has been told to stop.
    Stopping,
    /// It has stopped, or its `start` has given up as it was told to.
    #[non_exhaustive]
    Stopped {
        /// How long the wait for `execute`, and `stop`, took.
        took: Duration,
    },
}

/// A stream of [`ServiceEvent`]s, which ends when the host has stopped.
///
/// The host never waits for a listener. One that falls 65,536 events behind loses newer ones until
/// it catches up, and [`missed`](Self::missed) counts them.
#[derive(Debug)]
pub struct ServiceEvents {
    queue: mpsc::Receiver<ServiceEvent>,
    missed: Arc<AtomicU64>,
}

impl ServiceEvents {
    /// The next event, or `None` once the host has stopped.
    ///
    /// # Cancel safety
    ///
    /// No event is lost if the future is dropped.
    pub async fn recv(&mut self) -> Option<ServiceEvent> {
        self.queue.recv().await
    }

    /// How many events this listener has lost by being slow.
    pub fn missed(&self) -> u64 {
        self.missed.load(Ordering::Relaxed)
    }
}

impl Stream for ServiceEvents {
    type Item = ServiceEvent;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<ServiceEvent>> {
        self.queue.poll_recv(cx)
    }
}

struct Listener {
    queue: mpsc::Sender<ServiceEvent>,
    missed: Arc<AtomicU64>,
}

pub(super) struct Listeners {
    /// Spares a host that nobody listens to the lock, and the building of events.
    any: AtomicBool,
    /// `None` once the host has stopped.
    all: Mutex<Option<Vec<Listener>>>,
}

impl Listeners {
    pub(super) fn new() -> Self {
        Self {
            any: AtomicBool::new(false),
            all: Mutex::new(Some(Vec::new())),
        }
    }

    pub(super) fn subscribe(&self) -> ServiceEvents {
        let (sender, queue) = mpsc::channel(MAX_BEHIND);
        let missed = Arc::default();
        if let Some(all) = &mut *self.all.lock() {
            all.retain(|listener| !listener.queue.is_closed());
            all.push(Listener {
                queue: sender,
                missed: Arc::clone(&missed),
            });
            self.any.store(true, Ordering::Relaxed);
        }
        ServiceEvents { queue, missed }
    }

    pub(super) fn emit(&self, event: impl FnOnce() -> ServiceEvent) {
        if !self.any.load(Ordering::Relaxed) {
            return;
        }
        let event = event();
        for listener in self.all.lock().iter().flatten() {
            match listener.queue.try_reserve() {
                Ok(room) => room.send(event.clone()),
                Err(_) => _ = listener.missed.fetch_add(1, Ordering::Relaxed),
            }
        }
    }

    pub(super) fn close(&self) {
        let _listeners = self.all.lock().take();
    }
}
