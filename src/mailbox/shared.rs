//! A mailbox's state, shared by its addresses, its timers and its service.
//!
//! 1. No user code, a message's `Drop` included, runs under the lock: it may use an address.
//! 2. Only the latest [`Run`] takes messages, so an aborted service that was blocked and wakes
//!    later takes none from its successor.
//! 3. Closing is final. It happens at shutdown, when the service's turn comes or at once if the
//!    service is down, and when the host lets go of the service.

use std::future::pending;
use std::mem;
use std::ptr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, TryAcquireError};
use tokio::time::Instant;

use super::error::{Refusal, SendError};
use super::inbox::Inbox;
use super::timers::{Interval, Line, Now, Payload, TimerId, from_wall_line, on_wall_line};
use crate::clock::alarm::{self, FOREVER};
use crate::clock::wall::Clock;
use crate::host::context::HostContext;
use crate::host::lifetime::Lifetime;

tokio::task_local! {
    /// The location of the mailbox whose service this task is running.
    static SERVING: usize;
}

pub(super) struct Shared<M> {
    state: Mutex<State<M>>,
    /// A permit for each free place. It is closed with the mailbox, under the lock.
    room: Semaphore,
    news: Notify,
    epoch: Instant,
    host: OnceLock<Hosting>,
}

struct State<M> {
    inbox: Inbox<M>,
    latest_run: u64,
    is_served: bool,
    /// Whether the service is waiting, and has yet to be told of anything new.
    is_idle: bool,
}

struct Hosting {
    service: String,
    lifetime: Lifetime,
    clock: Clock,
}

impl<M> Shared<M> {
    pub fn new(capacity: usize) -> Self {
        let state = State {
            inbox: Inbox::default(),
            latest_run: 0,
            is_served: false,
            is_idle: false,
        };
        Self {
            state: Mutex::new(state),
            room: Semaphore::new(capacity.min(Semaphore::MAX_PERMITS)),
            news: Notify::new(),
            epoch: Instant::now(),
            host: OnceLock::new(),
        }
    }

    pub fn attach(&self, service: String, context: &HostContext) {
        self.host.get_or_init(|| Hosting {
            service,
            lifetime: context.lifetime(),
            clock: context.clock(),
        });
    }

    /// Runs `work` as this mailbox's own service.
    pub fn as_owner<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F, M> {
        SERVING.scope(ptr::from_ref(self).addr(), work)
    }

    pub fn is_used_by_owner(&self) -> bool {
        SERVING.try_with(|&serving| serving == ptr::from_ref(self).addr()) == Ok(true)
    }

    pub fn is_closed(&self) -> bool {
        !self.is_open(&self.state.lock())
    }

    fn is_open(&self, state: &State<M>) -> bool {
        !self.room.is_closed() && !self.is_abandoned(state)
    }

    /// A service that is down during shutdown will not be back to handle anything.
    fn is_abandoned(&self, state: &State<M>) -> bool {
        !state.is_served && self.host_is_stopping()
    }

    fn host_is_stopping(&self) -> bool {
        self.host
            .get()
            .is_some_and(|host| host.lifetime.is_stopping())
    }

    pub async fn send(&self, message: M) -> Result<(), SendError<M>> {
        // Only the service can make room, so it must never wait for any.
        if self.is_used_by_owner() {
            return self.post(message, None);
        }
        tokio::select! {
            biased;
            room = self.room.acquire() => match room {
                Ok(room) => self.post(message, Some(room)),
                Err(_) => Err(SendError::new(message, Refusal::Closed)),
            },
            never = self.watch_for_shutdown() => never,
        }
    }

    /// Runs beside a sender or a caller, to let it go if shutdown finds the service down.
    pub async fn watch_for_shutdown<Never>(&self) -> Never {
        if let Some(host) = self.host.get() {
            host.lifetime.stopping().await;
            self.discard_if_abandoned();
        }
        pending().await
    }

    pub fn try_send(&self, message: M) -> Result<(), SendError<M>> {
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

    /// Queues a message. Only the service's own comes without `room`.
    fn post(&self, message: M, room: Option<SemaphorePermit<'_>>) -> Result<(), SendError<M>> {
        let time = self.elapsed();
        let mut state = self.state.lock();
        if !self.is_open(&state) {
            let refusal = if room.is_some() {
                Refusal::Closed
            } else {
                Refusal::ClosedToOwner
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

    pub fn send_after(&self, message: M, delay: Duration) -> Option<TimerId> {
        self.schedule(
            Payload::Once(message),
            Line::Monotonic,
            self.elapsed() + nanos(delay),
        )
    }

    pub fn send_at(&self, message: M, time: Timestamp) -> Option<TimerId> {
        let (_, rounded_up) = on_wall_line(time);
        self.schedule(Payload::Once(message), Line::Wall, rounded_up)
    }

    pub fn send_interval(
        &self,
        make: Box<dyn Fn() -> M + Send + Sync>,
        period: Duration,
    ) -> Option<TimerId> {
        let period = nanos(period);
        let payload = Payload::Repeated(Arc::new(Interval { period, make }));
        self.schedule(payload, Line::Monotonic, self.elapsed() + period)
    }

    fn schedule(&self, payload: Payload<M>, line: Line, due: u64) -> Option<TimerId> {
        let mut state = self.state.lock();
        if !self.is_open(&state) {
            return None;
        }
        let (id, is_first) = state
            .inbox
            .schedule(payload, line, due, self.is_used_by_owner());
        if is_first {
            self.wake_service(state);
        }
        Some(id)
    }

    fn wake_service(&self, mut state: MutexGuard<'_, State<M>>) {
        if mem::take(&mut state.is_idle) {
            drop(state);
            self.news.notify_waiters();
        }
    }

    pub fn time_left(&self, id: TimerId) -> Option<Duration> {
        let state = self.state.lock();
        Some(state.inbox.timers.get(id)?.left(self.now(&state.inbox)))
    }

    pub fn cancel(&self, id: TimerId) -> Option<Duration> {
        let mut state = self.state.lock();
        let now = self.now(&state.inbox);
        let timer = state.inbox.timers.remove(id)?;
        drop(state);
        Some(timer.left(now))
    }

    fn discard_if_abandoned(&self) {
        if self.is_abandoned(&self.state.lock()) {
            self.discard();
        }
    }

    /// Closes the mailbox and drops what is left in it.
    pub fn discard(&self) {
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

    fn elapsed(&self) -> u64 {
        nanos(self.epoch.elapsed())
    }

    /// Reads the wall clock only if a timer in `inbox` goes by it.
    fn now(&self, inbox: &Inbox<M>) -> Now {
        let date = || {
            self.host
                .get()
                .map_or_else(Timestamp::now, |host| host.clock.now())
        };
        let (wall, _) = if inbox.timers.needs_wall_clock() {
            on_wall_line(date())
        } else {
            (0, 0)
        };
        Now {
            monotonic: self.elapsed(),
            wall,
        }
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.min(FOREVER).as_nanos() as u64
}

/// The right to take messages, from one start of the service until it stops or fails.
pub(super) struct Run<M> {
    shared: Arc<Shared<M>>,
    number: u64,
}

impl<M> Run<M> {
    pub fn begin(shared: Arc<Shared<M>>) -> Self {
        let mut state = shared.state.lock();
        state.latest_run += 1;
        state.is_served = true;
        // `init` is about to set them again, and two chains of ticks would double the rate.
        let (number, _earlier_timers) = (state.latest_run, state.inbox.timers.remove_own());
        drop(state);
        Self { shared, number }
    }

    fn lock_if_latest(&self) -> Option<MutexGuard<'_, State<M>>> {
        Some(self.shared.state.lock()).filter(|state| state.latest_run == self.number)
    }

    /// The next message, if one is waiting.
    pub fn take(&self) -> Option<M> {
        let mut state = self.lock_if_latest()?;
        let now = self.shared.now(&state.inbox);
        let delivery = state.inbox.take(now)?;
        drop(state);
        if delivery.frees_room {
            self.shared.room.add_permits(1);
        }
        Some(delivery.payload.into_message())
    }

    /// Waits until there may be a message to take. Cancel safe.
    pub async fn wait(&self) {
        let Shared {
            news, epoch, host, ..
        } = &*self.shared;
        let news = news.notified();
        let (delayed, dated) = {
            let mut state = self.shared.state.lock();
            if state.inbox.has_letters() {
                return;
            }
            state.is_idle = true;
            let timers = &mut state.inbox.timers;
            (
                timers.first_due(Line::Monotonic),
                timers.first_due(Line::Wall),
            )
        };
        let delay_ends = async {
            alarm::sleep_until(*epoch + Duration::from_nanos(delayed?)).await;
            Some(())
        };
        let date_comes = async {
            host.get()?.clock.sleep_until(from_wall_line(dated?)).await;
            Some(())
        };
        tokio::select! {
            biased;
            () = news => {}
            Some(()) = delay_ends => {}
            Some(()) = date_comes => {}
        }
    }

    /// How many messages and due timers are waiting.
    pub fn backlog(&self) -> usize {
        self.lock_if_latest().map_or(0, |state| {
            state.inbox.backlog(self.shared.now(&state.inbox))
        })
    }

    /// Closes the mailbox if the host is stopping, and says whether this call did.
    pub fn close_if_host_is_stopping(&self) -> bool {
        let room = &self.shared.room;
        let state = self.lock_if_latest();
        let closes = state.is_some() && self.shared.host_is_stopping() && !room.is_closed();
        if closes {
            room.close();
        }
        closes
    }

    /// Ends a run that has handled all that it owed. What is left in a closed mailbox is timers
    /// that were not due in time, which call for no warning.
    pub fn finish(self) {
        if self.lock_if_latest().is_some() && self.shared.room.is_closed() {
            let timers = mem::take(&mut self.shared.state.lock().inbox.timers);
            tracing::debug!(timers = timers.len(), "discarded timers");
        }
    }
}

impl<M> Drop for Run<M> {
    fn drop(&mut self) {
        if let Some(mut state) = self.lock_if_latest() {
            state.is_served = false;
        }
        self.shared.discard_if_abandoned();
    }
}
