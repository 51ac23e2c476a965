//! The state behind a throttle's handles, with its lock and its clock.
//!
//! A child's lock is taken before its parent's. A parent exists before its child, so there is no
//! cycle.

use std::sync::Arc;

use super::limits::Limits;
use super::report::Event;
use super::state::ThrottleState;
use super::timers::Timers;
use crate::clock::stopwatch::Stopwatch;
use crate::sync::{Mutex, Notify};

#[derive(Debug)]
pub(super) struct SharedThrottle {
    locked: Mutex<(ThrottleState, Timers)>,
    pub(super) stopwatch: Stopwatch,
    pub(super) parent: Option<Arc<SharedThrottle>>,
    /// Notified when the throttle is shut down and its last call has left.
    pub(super) finished: Notify,
}

impl SharedThrottle {
    pub(super) fn new(limits: Arc<Limits>, parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            locked: Mutex::new((ThrottleState::new(limits), Timers::default())),
            stopwatch: Stopwatch::start(),
            parent,
            finished: Notify::new(),
        })
    }

    /// Changes the state without reading the clock, then wakes the tasks that the change affects.
    #[inline]
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut ThrottleState, &mut Timers) -> R) -> R {
        let mut locked = self.locked.lock();
        let (state, timers) = &mut *locked;
        let result = change(state, timers);
        timers.follow(state.due(), state.wakeups());
        if state.is_finished() {
            self.finished.notify_waiters();
        }
        if !state.wakeups().is_empty() {
            let wakeups = std::mem::take(state.wakeups());
            drop(locked);
            wakeups.wake();
        }
        result
    }

    /// Like [`update`](Self::update), at the present time.
    pub(super) fn update_now<R>(&self, change: impl FnOnce(&mut ThrottleState) -> R) -> R {
        self.update(|state, _| {
            state.advance(self.stopwatch.now());
            change(state)
        })
    }

    pub(super) fn announce(&self, event: Event) {
        self.update(|state, _| state.counters.announce(event));
    }

    /// The concurrency limits of this throttle and its ancestors, each with its throttle's address.
    pub(super) fn concurrency_limits(&self) -> impl Iterator<Item = (usize, u32)> {
        let levels = std::iter::successors(Some(self), |it| it.parent.as_deref());
        levels.filter_map(|level| {
            let limit = level.update(|state, _| state.limits().max_concurrency)?;
            Some((std::ptr::from_ref(level).addr(), limit))
        })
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
