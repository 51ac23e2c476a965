//! A mailbox's state, shared by its addresses, its timers and its service.
//!
//! 1. No user code, a message's `Drop` included, runs under the lock: it may use an address.
//! 2. Closing is final. It happens at shutdown, when the service's turn comes or at once if the
//!    service is down, and when the host drops the service.

use std::future::pending;
use std::mem;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, TryAcquireError};
use tokio::task::coop;

use super::error::{Refusal, SendError};
use super::inbox::Inbox;
use super::sender::{Sender, Wait};
use super::timers::{Interval, Now, Payload, Pending, TimerId, to_wall_micros};
use crate::clock::alarm::or_never;
use crate::clock::clock_kind::ClockKind;
use crate::clock::stopwatch::{Stopwatch, nanos};
use crate::clock::wall::Clock;
use crate::host::context::HostContext;
use crate::host::current_call;
use crate::host::lifetime::Lifetime;

tokio::task_local! {
    /// The service that this task is running.
    static SERVING: Arc<Sender>;
}

pub(super) struct SharedMailbox<M> {
    pub state: Mutex<MailboxState<M>>,
    /// A permit for each free slot. It is closed with the mailbox, under the lock.
    pub room: Semaphore,
    pub arrival: Notify,
    pub stopwatch: Stopwatch,
    service: Arc<Sender>,
    host: OnceLock<Hosting>,
}

pub(super) struct MailboxState<M> {
    pub inbox: Inbox<M>,
    pub latest_run: u64,
    pub is_served: bool,
    /// Whether the service is waiting for a message, and has not been woken yet.
    pub is_idle: bool,
}

struct Hosting {
    service: String,
    lifetime: Lifetime,
    clock: Clock,
}

impl<M> SharedMailbox<M> {
    pub(super) fn new(capacity: usize) -> Self {
        let state = MailboxState {
            inbox: Inbox::default(),
            latest_run: 0,
            is_served: false,
            is_idle: false,
        };
        Self {
            state: Mutex::new(state),
            room: Semaphore::new(capacity.min(Semaphore::MAX_PERMITS)),
            arrival: Notify::new(),
            stopwatch: Stopwatch::start(),
            service: Arc::default(),
            host: OnceLock::new(),
        }
    }

    pub(super) fn attach(&self, service: String, context: &HostContext) {
        self.host.get_or_init(|| Hosting {
            service,
            lifetime: context.lifetime(),
            clock: context.clock(),
        });
    }

    /// Runs `work` as this mailbox's own service.
    pub(super) fn as_owner<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F, M> {
        SERVING.scope(self.service.clone(), work)
    }

    pub(super) fn is_used_by_owner(&self) -> bool {
        SERVING.try_with(|serving| Arc::ptr_eq(serving, &self.service)) == Ok(true)
    }

    pub(super) fn is_closed(&self) -> bool {
        !self.is_open(&self.state.lock())
    }

    fn is_open(&self, state: &MailboxState<M>) -> bool {
        !self.room.is_closed() && !self.is_abandoned(state)
    }

    /// Whether the service is down during shutdown, and so will never handle another message.
    fn is_abandoned(&self, state: &MailboxState<M>) -> bool {
        !state.is_served && self.host_is_stopping()
    }

    pub(super) fn host_is_stopping(&self) -> bool {
        self.host
            .get()
            .is_some_and(|host| host.lifetime.is_stopping())
    }

    pub(super) async fn send(&self, message: M) -> Result<(), SendError<M>> {
        // Only the service can make room, so it must never wait for any.
        if self.is_used_by_owner() {
            return self.post(message, None);
        }
        if self.starts_after_caller() {
            return self.post(message, self.room.try_acquire().ok());
        }
        let mut wait = None;
        if let Ok(sender) = SERVING.try_with(Arc::clone) {
            coop::consume_budget().await;
            if let Ok(room) = self.room.try_acquire() {
                return self.post(message, Some(room));
            }
            wait = Some(sender.wait_for(&self.service));
        }
        tokio::select! {
            biased;
            room = self.room.acquire() => match room {
                Ok(room) => self.post(message, Some(room)),
                Err(_) => Err(SendError::new(message, Refusal::Closed)),
            },
            () = or_never(wait.as_ref().map(Wait::becomes_circle)) => self.post(message, None),
            never = self.watch_for_shutdown() => never,
        }
    }

    /// Whether the caller is a `start` or an `init`, and this service may be waiting for that to end.
    fn starts_after_caller(&self) -> bool {
        (self.host.get()).is_some_and(|host| current_call::holds_up_start_up(&host.lifetime))
            && !self.state.lock().is_served
    }

    /// If the caller is another mailbox's service, records that it is waiting for this service.
    pub(super) fn wait_for_reply(&self) -> Option<Wait> {
        let wait = SERVING.try_with(Arc::clone).ok()?.wait_for(&self.service);
        wait.announce();
        Some(wait)
    }

    /// Runs beside a send or a call, and ends its wait by closing the mailbox if shutdown finds the
    /// service down.
    pub(super) async fn watch_for_shutdown<Never>(&self) -> Never {
        if let Some(host) = self.host.get() {
            host.lifetime.stopping().await;
            self.discard_if_abandoned();
        }
        pending().await
    }

    pub(super) fn try_send(&self, message: M) -> Result<(), SendError<M>> {
        if self.is_used_by_owner() {
            return self.post(message, None);
        }
        match self.room.try_acquire() {
            Ok(room) => self.post(message, Some(room)),
            Err(TryAcquireError::NoPermits) if !self.is_closed() => {
                Err(SendError::new(message, Refusal::Full))
            }
            Err(_) => Err(SendError::new(message, Refusal::Closed)),
        }
    }

    /// Queues a message. `room` is `None` if the sender would have waited for room for ever.
    fn post(&self, message: M, room: Option<SemaphorePermit<'_>>) -> Result<(), SendError<M>> {
        let time = self.stopwatch.now();
        let mut state = self.state.lock();
        if !self.is_open(&state) {
            let refusal = match self.is_used_by_owner() {
                true => Refusal::ClosedToOwner,
                false => Refusal::Closed,
            };
            return Err(SendError::new(message, refusal));
        }
        state.inbox.post(message, time, room.is_some());
        if let Some(room) = room {
            room.forget();
        }
        self.wake_service(state);
        Ok(())
    }

    pub(super) fn send_after(&self, message: M, delay: Duration) -> Option<TimerId> {
        self.schedule(
            Payload::Once(message),
            ClockKind::Monotonic,
            self.stopwatch.now() + nanos(delay),
        )
    }

    pub(super) fn send_at(&self, message: M, time: Timestamp) -> Option<TimerId> {
        // A past time is sent as due now, or it would overtake everything that is waiting. Not before
        // the service runs, though, since the host may yet switch to a simulated clock.
        if time <= self.date() && self.state.lock().is_served {
            return self.send_after(message, Duration::ZERO);
        }
        let (_, rounded_up) = to_wall_micros(time);
        self.schedule(Payload::Once(message), ClockKind::Wall, rounded_up)
    }

    pub(super) fn send_interval(
        &self,
        make: Box<dyn Fn() -> M + Send + Sync>,
        period: Duration,
    ) -> Option<TimerId> {
        let period = nanos(period);
        let payload = Payload::Repeated(Arc::new(Interval { period, make }));
        self.schedule(payload, ClockKind::Monotonic, self.stopwatch.now() + period)
    }

    fn schedule(&self, payload: Payload<M>, clock_kind: ClockKind, due: u64) -> Option<TimerId> {
        let mut state = self.state.lock();
        if !self.is_open(&state) {
            return None;
        }
        let (id, is_first) =
            state
                .inbox
                .schedule(payload, clock_kind, due, self.is_used_by_owner());
        if is_first {
            self.wake_service(state);
        }
        Some(id)
    }

    fn wake_service(&self, mut state: MutexGuard<'_, MailboxState<M>>) {
        if mem::take(&mut state.is_idle) {
            drop(state);
            self.arrival.notify_waiters();
        }
    }

    pub(super) fn time_left(&self, id: TimerId) -> Option<Duration> {
        let state = self.state.lock();
        Some(self.left(state.inbox.timers.get(id)?))
    }

    pub(super) fn cancel(&self, id: TimerId) -> Option<Duration> {
        let mut state = self.state.lock();
        let timer = state.inbox.timers.remove(id)?;
        drop(state);
        Some(self.left(&timer))
    }

    fn left(&self, timer: &Pending<M>) -> Duration {
        match timer.clock_kind {
            ClockKind::Monotonic => {
                Duration::from_nanos(timer.due.saturating_sub(self.stopwatch.now()))
            }
            ClockKind::Wall => {
                Duration::from_micros(timer.due.saturating_sub(to_wall_micros(self.date()).0))
            }
        }
    }

    pub(super) fn discard_if_abandoned(&self) {
        if self.is_abandoned(&self.state.lock()) {
            self.discard();
        }
    }

    /// Closes the mailbox and drops what is left in it.
    pub(super) fn discard(&self) {
        let mut state = self.state.lock();
        self.room.close();
        let inbox = mem::take(&mut state.inbox);
        drop(state);

        let messages = inbox.backlog(self.now(&inbox));
        if messages > 0 {
            let service = self.host.get().map(|host| host.service.as_str());
            tracing::warn!(parent: None, service, messages, "discarded unhandled messages");
        }
    }

    /// The host's clock, once there is a host.
    pub(super) fn clock(&self) -> Option<&Clock> {
        self.host.get().map(|host| &host.clock)
    }

    fn date(&self) -> Timestamp {
        self.clock().map_or_else(Timestamp::now, Clock::now)
    }

    /// Reads the wall clock only if a timer in `inbox` uses it.
    pub(super) fn now(&self, inbox: &Inbox<M>) -> Now {
        let (wall, _) = if inbox.timers.needs_wall_clock() {
            to_wall_micros(self.date())
        } else {
            (0, 0)
        };
        Now {
            monotonic: self.stopwatch.now(),
            wall,
        }
    }
}
