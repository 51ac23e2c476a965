//! The public `Throttle` handle.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::attempts;
use super::call::Call;
use super::error::{LimitsError, ThrottleError};
use super::holder;
use super::limits::Limits;
use super::permit::Permit;
use super::position::{PendingCall, QueuePosition};
use super::report::{Event, Stats};
use super::run_future::RunFuture;
use super::shared::SharedThrottle;
use crate::retry::Retry;

/// Lets calls start no faster than its [`Limits`] allow: by priority, then in order of arrival.
///
/// Clones share one throttle. It needs no host, but calls that wait for a time need a tokio
/// runtime with timers on. An idle throttle holds no task and no timer.
///
/// # Cancel safety
///
/// A call arrives when its future is first polled. Dropping the future frees its slot at once,
/// whether it waits or runs, and one that had not started uses up no allowance.
#[derive(Clone)]
#[doc(alias("rate limiter", "bottleneck"))]
pub struct Throttle {
    pub(super) shared: Arc<SharedThrottle>,
}

/// What a shutdown does with the calls that are waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backlog {
    /// They run as usual.
    Drain,
    /// They get [`ThrottleError::Stopped`].
    Drop,
}

impl Throttle {
    /// A throttle with those limits, or an error that names the setting at fault.
    pub fn new(limits: Limits) -> Result<Self, LimitsError> {
        limits.validate()?;
        let shared = SharedThrottle::new(Arc::new(limits), None);
        Ok(Self { shared })
    }

    /// A throttle whose calls must also pass this one, with the same priority and weight.
    ///
    /// A call passes the child first, and keeps its place there while it waits in this throttle. Both
    /// throttles are charged when the call really starts.
    pub fn child(&self, limits: Limits) -> Result<Self, LimitsError> {
        limits.validate()?;
        let shared = SharedThrottle::new(Arc::new(limits), Some(Arc::clone(&self.shared)));
        Ok(Self { shared })
    }

    /// Waits for a permit, runs `work`, and gives back its output. `work` may borrow.
    ///
    /// As with a semaphore, it keeps the permit while `work` makes another call on this throttle.
    /// Give nested calls a throttle of their own.
    ///
    /// ```
    /// use hostling::throttle::{Limits, Throttle};
    ///
    /// # #[tokio::main] async fn main() -> hostling::Result {
    /// let throttle = Throttle::new(Limits::new().max_concurrency(2))?;
    /// let name = String::from("world");
    /// assert_eq!(throttle.run(async { name.len() }).await?, 5);
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn run<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<F::Output, ThrottleError>> {
        self.run_with(Call::new(), work)
    }

    /// [`run`](Self::run) with a priority, a weight or timeouts.
    #[inline]
    pub fn run_with<F: Future>(
        &self,
        call: impl Into<Call>,
        work: F,
    ) -> impl Future<Output = Result<F::Output, ThrottleError>> {
        RunFuture::new(PendingCall::new(&self.shared, call.into()), work)
    }

    /// Waits for a permit. The call counts as running until that is dropped.
    pub fn acquire(&self) -> impl Future<Output = Result<Permit, ThrottleError>> {
        self.acquire_with(Call::new())
    }

    /// [`acquire`](Self::acquire) with a priority, a weight or a wait timeout.
    pub fn acquire_with(
        &self,
        call: impl Into<Call>,
    ) -> impl Future<Output = Result<Permit, ThrottleError>> {
        let mut pending = PendingCall::new(&self.shared, call.into());
        poll_fn(move |cx| {
            let started = pending.poll_start(cx);
            started.map_ok(|()| Permit::new(pending.shared(), pending.call.weight))
        })
    }

    /// A permit if a call could start now without overtaking anyone, or [`ThrottleError::Busy`].
    pub fn try_acquire(&self) -> Result<Permit, ThrottleError> {
        self.try_acquire_with(Call::new())
    }

    /// [`try_acquire`](Self::try_acquire) with a priority or a weight.
    pub fn try_acquire_with(&self, call: impl Into<Call>) -> Result<Permit, ThrottleError> {
        let call = call.into();
        match QueuePosition::new(&self.shared).try_start(&call, None) {
            Poll::Ready(started) => started.map(|()| Permit::new(&self.shared, call.weight)),
            Poll::Pending => Err(ThrottleError::Busy),
        }
    }

    /// Runs what `attempt` makes until it gives `Ok` or `retry` is used up, and gives back the last
    /// output. Each attempt is admitted afresh, and holds no slot while it backs off.
    ///
    /// Put a failure that is not worth another attempt inside the `Ok`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the attempt under way, and makes no more.
    pub async fn retry<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        retry: Retry,
        attempt: impl FnMut() -> F,
    ) -> Result<Result<T, E>, ThrottleError> {
        self.retry_with(Call::new(), retry, attempt).await
    }

    /// [`retry`](Self::retry) with a priority, a weight or timeouts, which apply to each attempt.
    /// An attempt that reaches its run timeout is retried; one that is refused is not.
    ///
    /// # Cancel safety
    ///
    /// As for `retry`.
    pub async fn retry_with<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        call: impl Into<Call>,
        retry: Retry,
        attempt: impl FnMut() -> F,
    ) -> Result<Result<T, E>, ThrottleError> {
        let call = call.into();
        // The closure may do work of its own, so it is not called until the attempt is admitted.
        let attempt = Mutex::new(attempt);
        let start = || attempt.lock()();
        self.repeat(retry, || self.run_with(call, async { start().await }))
            .await
    }

    /// Retries calls that are made through this throttle, or through a wrapper of it.
    pub(crate) fn repeat<T, E, F: Future<Output = Result<Result<T, E>, ThrottleError>>>(
        &self,
        retry: Retry,
        call: impl FnMut() -> F,
    ) -> impl Future<Output = F::Output> {
        attempts::repeat(&self.shared, retry, call)
    }

    pub(crate) fn concurrency_limits(&self) -> impl Iterator<Item = (usize, u32)> {
        self.shared.concurrency_limits()
    }

    /// Tells this task's `PermitHolder` that a call may have to wait for permits held by other nodes.
    pub(crate) fn note_wait(&self) {
        holder::note_wait(&self.shared);
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        (self.shared).update(|state, _| Limits::clone(state.limits()))
    }

    /// Replaces the limits at once, for the calls that wait too. On an error nothing changes.
    ///
    /// Running calls go on, and waiters that have become too heavy are refused. Allowance that was
    /// used stays used and refills keep their schedule; only a reservoir with a new initial level
    /// is reset to that level.
    ///
    /// ```
    /// # use hostling::throttle::{Limits, Throttle};
    /// # let throttle = Throttle::new(Limits::new())?;
    /// throttle.set_limits(throttle.limits().max_concurrency(8))?;
    /// # hostling::Result::<()>::Ok(())
    /// ```
    pub fn set_limits(&self, limits: Limits) -> Result<(), LimitsError> {
        limits.validate()?;
        (self.shared).update_now(|state| state.set_limits(Arc::new(limits)));
        Ok(())
    }

    /// Starts nothing for that long, as an HTTP 429 asks. It never shortens an earlier pause.
    pub fn pause_for(&self, pause: Duration) {
        self.shared.update_now(|state| state.pause_for(pause));
    }

    /// Adds to the reservoir, or takes from it even below zero. Gives the new level, or `None` if
    /// there is no reservoir.
    pub fn adjust_reservoir(&self, change: i64) -> Option<i64> {
        (self.shared).update_now(|state| state.adjust_reservoir(change))
    }

    /// The counts and limits at this moment. Its cost does not grow with the queue.
    pub fn stats(&self) -> Stats {
        self.shared.update_now(|state| state.stats())
    }

    /// Events from now on. A [slow listener](crate::EventStream#slow-listeners) delays no call.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.shared.update(|state, _| state.counters.subscribe())
    }

    /// Refuses new calls from now on, and ends when no call waits or runs.
    ///
    /// The shutdown begins with this call, and goes on if the future is dropped. To give up on a
    /// drain, call it again with [`Backlog::Drop`].
    pub fn shutdown(&self, backlog: Backlog) -> impl Future<Output = ()> {
        self.close(backlog);
        async {
            let finished = self.shared.finished.notified();
            if !self.shared.update(|state, _| state.is_finished()) {
                finished.await;
            }
        }
    }

    pub(super) fn close(&self, backlog: Backlog) {
        self.shared.update(|state, _| {
            state.close();
            if backlog == Backlog::Drop {
                state.drop_waiters();
            }
        });
    }
}

impl fmt::Debug for Throttle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Throttle").field(&self.stats()).finish()
    }
}
