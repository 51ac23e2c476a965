//! The state behind a throttle's handles, with its lock and its clock.
//!
//! A child's lock is taken before its parent's. A parent exists before its child, so there is no
//! cycle.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::limits::Limits;
use super::nanos::nanos;
use super::report::Event;
use super::state::State;
use super::timers::Timers;
use crate::clock::alarm;

#[derive(Debug)]
pub(super) struct Shared {
    locked: Mutex<(State, Timers)>,
    origin: Instant,
    pub(super) parent: Option<Arc<Shared>>,
    /// Notified when the throttle is shut down and its last call has left.
    pub(super) finished: Notify,
}

impl Shared {
    pub(super) fn new(limits: Arc<Limits>, parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            locked: Mutex::new((State::new(limits), Timers::default())),
            origin: Instant::now(),
            parent,
            finished: Notify::new(),
        })
    }

    #[inline]
    pub(super) fn now(&self) -> u64 {
        nanos(self.origin.elapsed())
    }

    pub(super) fn instant(&self, time: u64) -> Instant {
        alarm::deadline(self.origin, Duration::from_nanos(time))
    }

    /// Changes the state without reading the clock, then wakes whomever that concerns.
    #[inline]
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut State, &mut Timers) -> R) -> R {
        let mut locked = self.locked.lock();
        let (state, timers) = &mut *locked;
        let result = change(state, timers);
        timers.follow(state.due(), &mut state.wakeups);
        if state.is_finished() {
            self.finished.notify_waiters();
        }
        if !state.wakeups.is_empty() {
            let wakeups = std::mem::take(&mut state.wakeups);
            drop(locked);
            wakeups.wake();
        }
        result
    }

    /// Like [`update`](Self::update), at the present time.
    pub(super) fn update_now<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        self.update(|state, _| {
            state.advance(self.now());
            change(state)
        })
    }

    pub(super) fn announce(&self, event: Event) {
        self.update(|state, _| state.events.send(event));
    }

    /// Ends a started call here and in every ancestor.
    #[inline]
    pub(super) fn finish(&self, weight: u32) {
        let mut level = Some(self);
        while let Some(shared) = level {
            shared.update(|state, _| state.finish(weight));
            level = shared.parent.as_deref();
        }
    }
}
