//! Waiting at one of the store's gates.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use crate::clock::alarm;
use crate::retry::Backoff;
use crate::scheduler::engine::Engine;
use crate::scheduler::executor::gate::{Hold, Passage, Rule};

const POLL: Backoff = Backoff::exponential(Duration::from_millis(2), Duration::from_millis(250));

pub(super) struct Gate {
    /// Weak, since the scheduler keeps its throttles.
    engine: Weak<Engine>,
    name: String,
    rule: Rule,
}

impl Gate {
    pub(super) fn new(engine: &Arc<Engine>, name: String, rule: Rule) -> Self {
        let engine = Arc::downgrade(engine);
        Self { engine, name, rule }
    }

    /// Waits for a place, also while the database is away. `None` once the host has stopped.
    pub(super) async fn pass(&self) -> Option<Hold> {
        let mut tries = 0_u32;
        loop {
            tries = tries.saturating_add(1);
            let wait = match self.try_pass(tries).await? {
                Passage::Through(hold) => return Some(hold),
                Passage::Wait(wait) => wait,
            };
            alarm::sleep_until(Instant::now() + wait).await;
        }
    }

    /// Asks once, as the try with that number.
    pub(super) async fn try_pass(&self, tries: u32) -> Option<Passage> {
        let retry_in = POLL.delay(tries);
        let engine = self.engine.upgrade()?;
        if engine.executor.lifetime.is_stopped() {
            return None;
        }
        let store = engine.durable().unwrap_or(&*engine.memory);
        let passage = store.try_gate(&self.name, self.rule, retry_in).await;
        // The store's health check and log tell of an outage already.
        Some(passage.unwrap_or_else(|error| {
            tracing::debug!(gate = self.name, ?error, "could not ask the store");
            Passage::Wait(retry_in)
        }))
    }
}
