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
    rule: GateLimits,
    line: Mutex<GateWaiters>,
}

/// This node's callers. One asks for all, and the others find their holds here.
#[derive(Default)]
struct GateWaiters {
    callers: usize,
    holds: VecDeque<GatePermit>,
}

/// A caller is in line until this is dropped.
pub(super) struct InLine<'a>(&'a Gate);

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        let line = &mut *self.0.line.lock();
        line.callers -= 1;
        line.holds.truncate(line.callers);
    }
}

impl Gate {
    pub(super) fn new(engine: &Arc<Engine>, name: String, rule: GateLimits) -> Self {
        let engine = Arc::downgrade(engine);
        let line = Mutex::default();
        Self {
            engine,
            name,
            rule,
            line,
        }
    }

    /// Has whoever asks next ask for this caller too.
    pub(super) fn join_line(&self) -> InLine<'_> {
        self.line.lock().callers += 1;
        InLine(self)
    }

    /// Waits for a place, also while the database is away. `None` once the host has stopped.
    pub(super) async fn pass(&self) -> Option<GatePermit> {
        let mut tries = 0_u32;
        loop {
            tries = tries.saturating_add(1);
            let callers = {
                let mut line = self.line.lock();
                if let Some(hold) = line.holds.pop_front() {
                    return Some(hold);
                }
                line.callers.max(1)
            };
            let wait = match self.ask(callers, tries).await? {
                GateAnswer::Admitted(holds) => {
                    self.line.lock().holds.extend(holds);
                    continue;
                }
                GateAnswer::Wait(wait) => wait,
            };
            alarm::sleep_until(Instant::now() + wait).await;
        }
    }

    /// Asks once, as the try with that number.
    pub(super) async fn try_pass(&self, tries: u32) -> Option<GateAnswer> {
        Some(match self.ask(1, tries).await? {
            GateAnswer::Admitted(mut holds) => GateAnswer::Admitted(holds.pop()?),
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
        let passage = store
            .try_gate(&self.name, self.rule, callers, retry_in)
            .await;
        // The store's health check and log tell of an outage already.
        Some(passage.unwrap_or_else(|error| {
            tracing::debug!(gate = self.name, ?error, "could not ask the store");
            GateAnswer::Wait(retry_in)
        }))
    }
}
