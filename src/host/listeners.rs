//! Handing events to any number of listeners, without waiting for any.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};

use futures_util::Stream;
use parking_lot::RwLock;
use tokio::sync::mpsc::{self, error::TrySendError};

/// A listener's queue is allocated as it fills, so a generous bound costs nothing.
const MAX_BEHIND: usize = 1 << 18;

/// A stream of events, which ends when the host has stopped.
///
/// Nothing waits for a listener. One that falls 262,144 events behind loses newer ones until it
/// catches up, and [`missed`](Self::missed) counts them.
#[derive(Debug)]
pub struct EventStream<T> {
    queue: mpsc::Receiver<T>,
    missed: Arc<AtomicU64>,
}

impl<T> EventStream<T> {
    /// The next event, or `None` once the host has stopped.
    ///
    /// # Cancel safety
    ///
    /// No event is lost if the future is dropped.
    pub async fn recv(&mut self) -> Option<T> {
        self.queue.recv().await
    }

    /// How many events this listener has lost by being slow.
    pub fn missed(&self) -> u64 {
        self.missed.load(Ordering::Relaxed)
    }
}

impl<T> Stream for EventStream<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.queue.poll_recv(cx)
    }
}

#[derive(Debug)]
struct Listener<T> {
    queue: mpsc::Sender<T>,
    missed: Arc<AtomicU64>,
}

#[derive(Debug)]
pub(crate) struct Listeners<T> {
    /// Spares the caller the lock, and the building of events, while nobody listens.
    any: AtomicBool,
    /// `None` once the host has stopped.
    all: RwLock<Option<Vec<Listener<T>>>>,
}

impl<T> Listeners<T> {
    pub(crate) fn subscribe(&self) -> EventStream<T> {
        let (sender, queue) = mpsc::channel(MAX_BEHIND);
        let missed = Arc::default();
        if let Some(all) = &mut *self.all.write() {
            all.retain(|listener| !listener.queue.is_closed());
            all.push(Listener {
                queue: sender,
                missed: Arc::clone(&missed),
            });
            self.any.store(true, Ordering::Relaxed);
        }
        EventStream { queue, missed }
    }

    /// Builds an event for each listener that has room for it.
    pub(crate) fn emit(&self, event: impl Fn() -> T) {
        if !self.any.load(Ordering::Relaxed) {
            return;
        }
        let (all, mut any) = (self.all.read(), false);
        for listener in all.iter().flatten() {
            let room = listener.queue.try_reserve();
            any |= !matches!(room, Err(TrySendError::Closed(())));
            match room {
                Ok(room) => room.send(event()),
                Err(_) => _ = listener.missed.fetch_add(1, Ordering::Relaxed),
            }
        }
        if !any {
            self.any.store(false, Ordering::Relaxed);
        }
    }

    pub(crate) fn close(&self) {
        let _dropped_after_unlock = self.all.write().take();
    }
}

impl<T> Default for Listeners<T> {
    fn default() -> Self {
        Self {
            any: AtomicBool::new(false),
            all: RwLock::new(Some(Vec::new())),
        }
    }
}
