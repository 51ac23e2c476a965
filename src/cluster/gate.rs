//! Waiting at one of the store's gates.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::clock::alarm;
use crate::retry::Backoff;
use crate::scheduler::engine::Engine;
use crate::scheduler::executor::gate::{GateAnswer, GateLimits, GatePermit};

const POLL: Backoff = Backoff::exponential(Duration::from_millis(2), Duration::from_millis(250));

pub(super) struct Gate {
    /// Weak, to avoid a cycle: the scheduler owns the throttles that own their gates.
    engine: Weak<Engine>,
    name: String,
    limits: GateLimits,
    waiters: Mutex<GateWaiters>,
}

/// This node's waiting callers. One asks the store for them all, and the others take their permits here.
#[derive(Default)]
struct GateWaiters {
    callers: usize,
    permits: VecDeque<GatePermit>,
}

/// A guard that counts a caller as waiting, until it is dropped.
pub(super) struct Waiting<'a>(&'a Gate);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let waiters = &mut *self.0.waiters.lock();
        waiters.callers -= 1;
        waiters.permits.truncate(waiters.callers);
    }
}

impl Gate {
    pub(super) fn new(engine: &Arc<Engine>, name: String, limits: GateLimits) -> Self {
        let engine = Arc::downgrade(engine);
        let waiters = Mutex::default();
        Self {
            engine,
            name,
            limits,
            waiters,
        }
    }

    /// Counts the caller as waiting, so that the next request to the store asks for its permit too.
    pub(super) fn join_waiters(&self) -> Waiting<'_> {
        self.waiters.lock().callers += 1;
        Waiting(self)
    }

    /// Waits for a permit, even while the database is unreachable. `None` once the host has stopped.
    pub(super) async fn acquire(&self) -> Option<GatePermit> {
        let mut tries = 0_u32;
        loop {
            tries = tries.saturating_add(1);
            let callers = {
                let mut waiters = self.waiters.lock();
                if let Some(permit) = waiters.permits.pop_front() {
                    return Some(permit);
                }
                waiters.callers.max(1)
            };
            let wait = match self.ask(callers, tries).await? {
                GateAnswer::Admitted(permits) => {
                    self.waiters.lock().permits.extend(permits);
                    continue;
                }
                GateAnswer::Wait(wait) => wait,
            };
            alarm::sleep_until(Instant::now() + wait).await;
        }
    }

    /// Asks the store once for a permit. `tries` is the number of this try, which sets the backoff.
    pub(super) async fn try_acquire(&self, tries: u32) -> Option<GateAnswer> {
        Some(match self.ask(1, tries).await? {
            GateAnswer::Admitted(mut permits) => GateAnswer::Admitted(permits.pop()?),
            GateAnswer::Wait(wait) => GateAnswer::Wait(wait),
        })
    }

    async fn ask(&self, callers: usize, tries: u32) -> Option<GateAnswer<Vec<GatePermit>>> {
        let retry_in = POLL.delay(tries);
        let engine = self.engine.upgrade()?;
        if engine.executor.lifetime.is_stopped() {
            return None;
        }
        let store = engine.durable().unwrap_or(&*engine.memory);
        let answer = store
            .try_gate(&self.name, self.limits, callers, retry_in)
            .await;
        // Only a debug line, since the store's health check and log already report an outage.
        Some(answer.unwrap_or_else(|error| {
            tracing::debug!(gate = self.name, ?error, "could not ask the store");
            GateAnswer::Wait(retry_in)
        }))
    }
}
