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
    /// Weak, since the scheduler keeps its throttles.
    engine: Weak<Engine>,
    name: String,
    limits: GateLimits,
    waiters: Mutex<GateWaiters>,
}

/// This node's callers. One asks for all, and the others find their permits here.
#[derive(Default)]
struct GateWaiters {
    callers: usize,
    permits: VecDeque<GatePermit>,
}

/// A caller waits until this is dropped.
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

    /// Has whoever asks next ask for this caller too.
    pub(super) fn join_waiters(&self) -> Waiting<'_> {
        self.waiters.lock().callers += 1;
        Waiting(self)
    }

    /// Waits for a permit, also while the database is away. `None` once the host has stopped.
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

    /// Asks once, as the try with that number.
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
        // The store's health check and log tell of an outage already.
        Some(answer.unwrap_or_else(|error| {
            tracing::debug!(gate = self.name, ?error, "could not ask the store");
            GateAnswer::Wait(retry_in)
        }))
    }
}
