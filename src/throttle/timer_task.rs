//! The task that tells a throttle the time for as long as calls wait in it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::runtime::{Handle, Id};

use super::shared::Shared;
use crate::clock::alarm::{Alarm, sleep_until};
use crate::clock::stopwatch::NEVER;

pub(super) struct TimerTask {
    /// `None` once the task is off the roll.
    shared: Option<Arc<Shared>>,
    runtime: Id,
    alarm: Option<(u64, Alarm)>,
}

impl TimerTask {
    /// Call it without the throttle's lock: a runtime that is shutting down drops the task at once.
    pub(super) fn spawn(shared: Arc<Shared>, runtime: &Handle) {
        runtime.spawn(Self {
            shared: Some(shared),
            runtime: runtime.id(),
            alarm: None,
        });
    }
}

impl Future for TimerTask {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let Some(shared) = &this.shared else {
            return Poll::Ready(());
        };
        let due = shared.update(|state, timers| {
            state.advance(shared.stopwatch.now());
            state.tick();
            match state.due() {
                Some(due) => timers.set(this.runtime, due, cx.waker()),
                None => timers.remove(this.runtime),
            }
            state.due()
        });
        let Some(due) = due else {
            this.shared = None;
            return Poll::Ready(());
        };
        this.alarm.take_if(|(set_for, _)| *set_for != due);
        if due == NEVER {
            return Poll::Pending;
        }
        let (_, alarm) =
            (this.alarm).get_or_insert_with(|| (due, sleep_until(shared.stopwatch.instant(due))));
        if Pin::new(alarm).poll(cx).is_ready() {
            this.alarm = None;
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Drop for TimerTask {
    fn drop(&mut self) {
        if let Some(shared) = &self.shared {
            shared.update(|_, timers| timers.remove(self.runtime));
        }
    }
}
