//! A throttle's timer tasks.
//!
//! One timer serves the whole queue. It is a task, so that it does not depend on any one waiter
//! being polled. Each runtime with waiters has its own, because another may be idle or gone.

use std::task::Waker;

use tokio::runtime::Id;

use super::wakeups::Wakeups;

#[derive(Debug, Default)]
pub(super) struct Timers(Vec<TimerTask>);

#[derive(Debug)]
struct TimerTask {
    runtime: Id,
    /// `None` while the task is about to be polled anyway.
    waker: Option<Waker>,
    set_for: u64,
}

impl Timers {
    /// Whether that runtime had no timer, in which case the caller must spawn one.
    pub(super) fn register(&mut self, runtime: Id) -> bool {
        let missing = self.0.iter().all(|timer| timer.runtime != runtime);
        if missing {
            self.0.push(TimerTask {
                runtime,
                waker: None,
                set_for: 0,
            });
        }
        missing
    }

    pub(super) fn set(&mut self, runtime: Id, at: u64, waker: &Waker) {
        if let Some(timer) = self.0.iter_mut().find(|timer| timer.runtime == runtime) {
            (timer.set_for, timer.waker) = (at, Some(waker.clone()));
        }
    }

    pub(super) fn remove(&mut self, runtime: Id) {
        self.0.retain(|timer| timer.runtime != runtime);
    }

    /// Wakes the timers set later than `due`. If nothing is due, wakes them all so that they end.
    #[inline]
    pub(super) fn follow(&mut self, due: Option<u64>, wakeups: &mut Wakeups) {
        for timer in &mut self.0 {
            if due.is_none_or(|due| due < timer.set_for) {
                wakeups.add(timer.waker.take());
            }
        }
    }
}
