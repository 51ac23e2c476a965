//! The timer task, which calls a throttle's `tick` for as long as calls wait in it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::{Handle, Id};
use tokio::time::Instant;

use super::shared::SharedThrottle;
use crate::clock::alarm;
use crate::clock::stopwatch::NEVER;

/// How long a blocked task may hold up a coarse wait.
const LONGEST_STALL: Duration = Duration::from_millis(50);

pub(super) struct TimerTask {
    /// `None` once the task has been removed from the throttle's `Timers`.
    shared: Option<Arc<SharedThrottle>>,
    runtime: Id,
    alarm: Option<(u64, BoxFuture<'static, ()>)>,
}

impl TimerTask {
    /// Call it without the throttle's lock: a runtime that is shutting down drops the task at once.
    pub(super) fn spawn(shared: Arc<SharedThrottle>, runtime: &Handle) {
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
        let (due, coarse) = shared.update(|state, timers| {
            state.advance(shared.stopwatch.now());
            state.tick();
            match state.due() {
                Some(due) => timers.set(this.runtime, due, cx.waker()),
                None => timers.remove(this.runtime),
            }
            (state.due(), state.absorbs_lateness())
        });
        let Some(due) = due else {
            this.shared = None;
            return Poll::Ready(());
        };
        this.alarm.take_if(|(set_for, _)| *set_for != due);
        if due == NEVER {
            return Poll::Pending;
        }
        let at = shared.stopwatch.instant(due);
        let (_, alarm) = (this.alarm).get_or_insert_with(|| (due, Box::pin(wait(at, coarse))));
        if alarm.as_mut().poll(cx).is_ready() {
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

/// A coarse wait is ended by tokio's timer, which saves waking a second thread for each batch.
async fn wait(until: Instant, coarse: bool) {
    if coarse {
        let unless_stalled = alarm::sleep_until(alarm::deadline(until, LONGEST_STALL));
        let _ = tokio::time::timeout_at(until, unless_stalled).await;
    } else {
        alarm::sleep_until(until).await;
    }
}
