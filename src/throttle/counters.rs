//! Counts a throttle's calls, and tells listeners of each change.

use tokio::sync::broadcast;

use super::error::ThrottleError;
use super::report::Event;

/// How many events a listener may fall behind before it misses some.
const EVENT_BACKLOG: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Counters {
    pub(super) waiting: usize,
    pub(super) running: usize,
    pub(super) started: u64,
    pub(super) refused: u64,
    /// `None` while nobody listens, so that events cost nothing.
    listeners: Option<broadcast::Sender<Event>>,
}

impl Counters {
    pub(super) fn subscribe(&mut self) -> broadcast::Receiver<Event> {
        let sender = (self.listeners).get_or_insert_with(|| broadcast::Sender::new(EVENT_BACKLOG));
        sender.subscribe()
    }

    #[inline]
    pub(super) fn announce(&mut self, event: Event) {
        if (self.listeners.as_ref()).is_some_and(|sender| sender.send(event).is_err()) {
            self.listeners = None;
        }
    }

    pub(super) fn queue(&mut self) {
        self.waiting += 1;
        self.announce(Event::Queued);
    }

    #[inline]
    pub(super) fn start(&mut self, has_waited: bool) {
        self.waiting -= usize::from(has_waited);
        self.running += 1;
        self.started += 1;
        self.announce(Event::Started);
    }

    #[inline]
    pub(super) fn finish(&mut self) {
        self.running -= 1;
        self.announce(Event::Finished);
        self.announce_if_idle();
    }

    pub(super) fn abandon(&mut self) {
        self.waiting -= 1;
        self.announce(Event::Abandoned);
        self.announce_if_idle();
    }

    pub(super) fn refuse_newcomer(&mut self, error: ThrottleError) {
        self.refused += 1;
        self.announce(Event::Refused(error));
    }

    pub(super) fn refuse_waiter(&mut self, error: ThrottleError) {
        self.waiting -= 1;
        self.refuse_newcomer(error);
        self.announce_if_idle();
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.waiting == 0 && self.running == 0
    }

    #[inline]
    fn announce_if_idle(&mut self) {
        if self.is_idle() {
            self.announce(Event::Idle);
        }
    }
}
