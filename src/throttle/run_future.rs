//! The future that waits for admission and then runs the caller's future.
//!
//! It is written by hand because an `async fn` would hold the caller's future twice.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::error::ThrottleError;
use super::position::PendingCall;
use super::shared::SharedThrottle;

pin_project! {
    pub(super) struct RunFuture<'a, F> {
        // Declared before `running`, so that the work is dropped before its slot is released.
        #[pin]
        work: Option<F>,
        pending: PendingCall<'a>,
        running: Running<'a>,
    }
}

/// A permit that borrows, which saves two atomic operations a call. Empty unless the work runs.
#[derive(Default)]
struct Running<'a> {
    shared: Option<&'a SharedThrottle>,
    weight: u32,
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(shared) = self.shared {
            shared.finish(self.weight);
        }
    }
}

impl<'a, F> RunFuture<'a, F> {
    pub(super) fn new(pending: PendingCall<'a>, work: F) -> Self {
        Self {
            work: Some(work),
            pending,
            running: Running::default(),
        }
    }
}

impl<F: Future> Future for RunFuture<'_, F> {
    type Output = Result<F::Output, ThrottleError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let pending = this.pending;
        let work = (this.work.as_mut().as_pin_mut()).expect("polled after it finished");
        // On the stack while the work is polled, so that a panic frees the slot as it unwinds.
        let mut running = std::mem::take(this.running);
        if running.shared.is_none() {
            ready!(pending.poll_start(cx))?;
            running.shared = Some(pending.shared());
            running.weight = pending.call.weight;
            pending.set_alarm(pending.call.run_timeout);
        }
        let outcome = match work.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => pending.poll_alarm(cx, ThrottleError::RunTimeout).map(Err),
        };
        match outcome {
            Poll::Ready(_) => this.work.set(None),
            Poll::Pending => *this.running = running,
        }
        outcome
    }
}
