//! Handing events to any number of listeners, without waiting for any.

use std::future::poll_fn;
use std::panic::RefUnwindSafe;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_util::Stream;
use parking_lot::{Mutex, RwLock};
use tokio::sync::mpsc::{self, error::TrySendError};

/// A listener's queue is allocated as it fills, so a generous bound costs nothing.
const MAX_BEHIND: usize = 1 << 18;

/// A stream of events, which ends when the host has stopped.
///
/// # Slow listeners
///
/// Nothing waits for a listener. One that falls too far behind loses its oldest events, so the
/// latest always arrive, and it is told how many it has lost.
///
/// | Events of | Kept for a listener | What tells of a loss |
/// | --- | --- | --- |
/// | [services](crate::Health::events) and [jobs](crate::scheduler::Scheduler::events) | 262,144 | [`missed`](Self::missed) |
/// | a [throttle](crate::throttle::Throttle::events) | 1,024 | The error `Lagged`, after which `recv` goes on |
#[derive(Debug)]
pub struct EventStream<T> {
    queue: Arc<Queue<T>>,
}

#[derive(Debug)]
struct Queue<T> {
    /// A sender that finds the queue full takes the oldest event from here.
    events: Mutex<mpsc::Receiver<T>>,
    missed: AtomicU64,
}

// As for the channel inside it, a panic cannot leave the queue half changed.
impl<T> RefUnwindSafe for Queue<T> {}

impl<T> EventStream<T> {
    /// The next event, or `None` once the host has stopped.
    ///
    /// # Cancel safety
    ///
    /// No event is lost if the future is dropped.
    pub async fn recv(&mut self) -> Option<T> {
        poll_fn(|cx| self.queue.events.lock().poll_recv(cx)).await
    }

    /// How many events this listener has lost by being slow.
    pub fn missed(&self) -> u64 {
        self.queue.missed.load(Ordering::Relaxed)
    }
}

impl<T> Stream for EventStream<T> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.queue.events.lock().poll_recv(cx)
    }
}

#[derive(Debug)]
struct Listener<T> {
    sender: mpsc::Sender<T>,
    queue: Weak<Queue<T>>,
}

impl<T> Listener<T> {
    /// `None` if the stream has been dropped.
    fn make_room(&self, lose: impl Fn(T)) -> Option<mpsc::Permit<'_, T>> {
        loop {
            match self.sender.try_reserve() {
                Err(TrySendError::Full(())) => {}
                room => return room.ok(),
            }
            let queue = self.queue.upgrade()?;
            let oldest = queue.events.lock().try_recv();
            if let Ok(oldest) = oldest {
                queue.missed.fetch_add(1, Ordering::Relaxed);
                lose(oldest);
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Listeners<T> {
    /// Whether anyone listens. If not, `emit` neither takes the lock nor builds an event.
    any: AtomicBool,
    /// `None` once the host has stopped.
    all: RwLock<Option<Vec<Listener<T>>>>,
}

impl<T> Listeners<T> {
    pub(crate) fn subscribe(&self) -> EventStream<T> {
        let (sender, events) = mpsc::channel(MAX_BEHIND);
        let queue = Arc::new(Queue {
            events: Mutex::new(events),
            missed: AtomicU64::new(0),
        });
        if let Some(all) = &mut *self.all.write() {
            all.retain(|listener| !listener.sender.is_closed());
            let queue = Arc::downgrade(&queue);
            all.push(Listener { sender, queue });
            self.any.store(true, Ordering::Relaxed);
        }
        EventStream { queue }
    }

    /// Builds an event for each listener. `lose` is given each event that is evicted from a full queue.
    pub(crate) fn emit(&self, event: impl Fn() -> T, lose: impl Fn(T)) {
        if !self.any.load(Ordering::Relaxed) {
            return;
        }
        let (all, mut any) = (self.all.read(), false);
        for listener in all.iter().flatten() {
            if let Some(room) = listener.make_room(&lose) {
                any = true;
                room.send(event());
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
