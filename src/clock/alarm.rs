//! Waits on the monotonic clock that end within a fraction of a millisecond of their deadline.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use super::timer_thread::WakeRequest;

/// Longer than any process lives, and short enough to add to any instant.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);

/// `start + delay`, with no overflow for delays such as `Duration::MAX`.
pub(crate) fn deadline(start: Instant, delay: Duration) -> Instant {
    start + delay.min(FOREVER)
}

/// Waits until `deadline`, and never less. Cancel safe.
pub(crate) fn sleep_until(deadline: Instant) -> Alarm {
    Alarm {
        deadline,
        sleep: None,
        request: None,
    }
}

/// A precise sleep. It is `Unpin`, and holds no timer until it has to wait.
///
/// Each one that waits takes a process-wide lock, so serve many deadlines from one alarm.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub(crate) struct Alarm {
    deadline: Instant,
    /// What paused time advances to.
    sleep: Option<Pin<Box<Sleep>>>,
    request: Option<WakeRequest>,
}

impl Future for Alarm {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let deadline = self.deadline;
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Poll::Ready(());
        }
        let sleep =
            (self.sleep).get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if sleep.as_mut().poll(cx).is_ready() {
            return Poll::Ready(());
        }
        let now = std::time::Instant::now();
        let requested = self.request.as_ref();
        if !requested.is_some_and(|request| request.will_wake(cx.waker(), now)) {
            self.request = Some(WakeRequest::new(now + left, cx.waker()));
        }
        Poll::Pending
    }
}

/// Waits for `wait`, or for ever if there is none.
pub(crate) async fn or_never(wait: Option<impl Future<Output = ()>>) {
    match wait {
        Some(wait) => wait.await,
        None => std::future::pending().await,
    }
}
