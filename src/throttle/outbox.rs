//! What decisions leave behind for others: tasks to wake, and events.

use std::task::Waker;

use tokio::sync::broadcast;

use super::report::Event;

/// How many events a listener may fall behind before it misses some.
const EVENT_BACKLOG: usize = 1024;

/// Tasks to wake once the lock is released. The usual single one needs no allocation.
#[derive(Debug, Default)]
pub(super) struct Wakeups {
    first: Option<Waker>,
    rest: Vec<Waker>,
}

impl Wakeups {
    pub(super) fn add(&mut self, waker: Option<Waker>) {
        match self.first {
            None => self.first = waker,
            Some(_) => self.rest.extend(waker),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub(super) fn wake(self) {
        if let Some(first) = self.first {
            first.wake();
        }
        self.rest.into_iter().for_each(Waker::wake);
    }
}

/// Costs nothing until someone listens.
#[derive(Debug, Default)]
pub(super) struct Events(Option<broadcast::Sender<Event>>);

impl Events {
    pub(super) fn subscribe(&mut self) -> broadcast::Receiver<Event> {
        let sender = (self.0).get_or_insert_with(|| broadcast::Sender::new(EVENT_BACKLOG));
        sender.subscribe()
    }

    #[inline]
    pub(super) fn send(&mut self, event: Event) {
        if (self.0.as_ref()).is_some_and(|sender| sender.send(event).is_err()) {
            self.0 = None;
        }
    }
}
