//! The future that waits for its turn and then runs the caller's.
//!
//! It is written by hand because an `async fn` would hold the caller's future twice.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::error::ThrottleError;
use super::place::Entrant;
use super::shared::Shared;

pin_project! {
    pub(super) struct Run<'a, F> {
        // Before `running`, so that the work is gone before its place is handed on.
        #[pin]
        work: Option<F>,
        entrant: Entrant<'a>,
        running: Option<Running<'a>>,
    }
}

/// A permit that borrows, which saves two atomic operations a call.
struct Running<'a> {
    shared: &'a Shared,
    weight: u32,
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        self.shared.finish(self.weight);
    }
}

impl<'a, F> Run<'a, F> {
    pub(super) fn new(entrant: Entrant<'a>, work: F) -> Self {
        Self {
            work: Some(work),
            entrant,
            running: None,
        }
    }
}

impl<F: Future> Future for Run<'_, F> {
    type Output = Result<F::Output, ThrottleError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let entrant = this.entrant;
        let work = (this.work.as_mut().as_pin_mut()).expect("polled after it finished");
        // On the stack while the work is polled, so that a panic frees the place as it unwinds.
        let running = match this.running.take() {
            Some(running) => running,
            None => {
                ready!(entrant.poll_start(cx))?;
                let running = Running {
                    shared: entrant.shared(),
                    weight: entrant.call.weight,
                };
                entrant.set_alarm(entrant.call.run_timeout);
                running
            }
        };
        let outcome = match work.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => entrant.poll_alarm(cx, ThrottleError::RunTimeout).map(Err),
        };
        match outcome {
            Poll::Ready(_) => this.work.set(None),
            Poll::Pending => *this.running = Some(running),
        }
        outcome
    }
}
