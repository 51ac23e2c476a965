//! When a drainer lets other tasks have its thread.

use std::time::Duration;

use tokio::time::Instant;

const LONG: Duration = Duration::from_micros(500);

/// What a drainer has done since it last yielded.
pub(super) struct Turn {
    batches: u32,
    tasks: u32,
    slow_after: Instant,
    is_slow: bool,
}

impl Turn {
    pub(super) fn begin() -> Self {
        Self {
            batches: 0,
            tasks: 0,
            slow_after: Instant::now() + LONG,
            is_slow: false,
        }
    }

    pub(super) fn count_batch(&mut self) {
        self.batches += 1;
    }

    pub(super) fn count_task(&mut self) {
        self.tasks += 1;
    }

    /// Reads the clock. That is a tenth of the cost of a fire, so the turn goes by the readings
    /// that runs need anyway.
    pub(super) fn now(&mut self) -> Instant {
        let now = Instant::now();
        self.is_slow = now > self.slow_after;
        now
    }

    pub(super) fn is_slow(&self) -> bool {
        self.is_slow
    }

    /// tokio comes back to a drainer within 61 polls. Were it to make more tasks than those can
    /// finish, they would pile up and grow cold.
    pub(super) fn is_over(&self) -> bool {
        self.batches > 2 || self.tasks >= 16 || self.is_slow
    }
}
