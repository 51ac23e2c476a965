//! The wall clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::alarm;

/// Nothing announces a suspend or a step of the real clock, so waits look at it this often.
const RECHECK: Duration = Duration::from_secs(1);

/// A host's wall clock: the system's, unless the host was told to simulate it.
///
/// Read the date from here, not from `Timestamp::now()`, and your services follow simulated time
/// in tests. Clones are the same clock.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    shared: Arc<SharedClock>,
}

#[derive(Debug, Default)]
struct SharedClock {
    /// Spares the real clock the lock.
    simulated: AtomicBool,
    /// The date that the simulation showed at an instant of tokio's clock.
    anchor: Mutex<Option<(Timestamp, Instant)>>,
    stepped: Notify,
}

impl Clock {
    /// The current date and time.
    pub fn now(&self) -> Timestamp {
        if self.is_simulated()
            && let Some((date, instant)) = *self.shared.anchor.lock()
        {
            return date
                .checked_add(instant.elapsed())
                .unwrap_or(Timestamp::MAX);
        }
        Timestamp::now()
    }

    /// Waits until the clock shows `time` or later, across suspends and clock steps.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn sleep_until(&self, time: Timestamp) {
        loop {
            let stepped = self.shared.stepped.notified();
            let mut left = self
                .now()
                .duration_until(time)
                .max(SignedDuration::ZERO)
                .unsigned_abs();
            if left.is_zero() {
                return;
            }
            if !self.is_simulated() {
                left = left.min(RECHECK);
            }
            tokio::select! {
                biased;
                () = alarm::sleep_until(alarm::deadline(Instant::now(), left)) => {}
                () = stepped => {}
            }
        }
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.shared.simulated.load(Ordering::Acquire)
    }

    /// Makes this clock and all its clones show `start`, and follow tokio's clock from there.
    pub(crate) fn simulate(&self, start: Timestamp) -> SimulatedClock {
        self.set(start);
        SimulatedClock {
            clock: self.clone(),
        }
    }

    fn set(&self, date: Timestamp) {
        *self.shared.anchor.lock() = Some((date, Instant::now()));
        self.shared.simulated.store(true, Ordering::Release);
        self.shared.stepped.notify_waiters();
    }
}

/// The controls of a simulated [`Clock`], which advances with tokio's (paused) time.
#[derive(Clone, Debug)]
pub struct SimulatedClock {
    clock: Clock,
}

impl SimulatedClock {
    /// The simulated date and time.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Moves the wall clock, and not the monotonic one, as NTP or a suspend does.
    pub fn step(&self, by: SignedDuration) {
        let limit = if by.is_negative() {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        };
        self.clock.set(self.now().checked_add(by).unwrap_or(limit));
    }
}

/// `time + delay`, with no overflow for delays such as `Duration::MAX`.
pub(crate) fn later(time: Timestamp, delay: Duration) -> Timestamp {
    (time.checked_add(delay.min(alarm::FOREVER))).unwrap_or(Timestamp::MAX)
}
