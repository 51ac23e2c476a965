//! When to restart a service, and which others with it. No clock is read here.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use crate::retry::Backoff;

/// A run that lasts this long, or the whole window if that is shorter, resets the back-off.
const STABLE_RUN: Duration = Duration::from_secs(60);

/// When, how soon and how often a service is restarted.
///
/// By default it waits by [`Backoff::default`], and gives up rather than restart a sixth time
/// within a minute. The failure then goes to the service's supervisor, or stops the host.
///
/// ```
/// use hostling::{Restart, retry::Backoff};
/// use std::time::Duration;
///
/// let restart = Restart::on_failure()
///     .backoff(Backoff::exponential(Duration::from_millis(100), Duration::from_secs(10)))
///     .limit(10, Duration::from_secs(300));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Restart {
    pub(super) always: bool,
    backoff: Backoff,
    limit: Option<u32>,
    window: Duration,
}

impl Restart {
    /// Restarts after an error or a panic.
    pub fn on_failure() -> Self {
        Self {
            always: false,
            backoff: Backoff::default(),
            limit: Some(5),
            window: STABLE_RUN,
        }
    }

    /// Also restarts when `execute` returns `Ok`. Those restarts wait and count like the others.
    pub fn always() -> Self {
        Self {
            always: true,
            ..Self::on_failure()
        }
    }

    /// Sets the waits before restarts. They begin again from the shortest after a run that lasted
    /// a minute, or the limit's window if that is shorter.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.backoff = backoff;
        self
    }

    /// Allows that many restarts within any `window`, which must not be zero.
    pub fn limit(mut self, restarts: u32, window: Duration) -> Self {
        self.limit = Some(restarts);
        self.window = window;
        self
    }

    /// Never gives up.
    pub fn unlimited(mut self) -> Self {
        self.limit = None;
        self
    }

    pub(super) fn has_empty_window(&self) -> bool {
        self.window.is_zero()
    }
}

/// One service's recent restarts.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The times of the restarts inside the limit's window, oldest first.
    recent: VecDeque<Instant>,
    pub(super) in_a_row: u32,
}

impl History {
    /// Counts a restart of a service that ran for `uptime`. Gives the wait before it, or why there
    /// is to be none.
    pub(super) fn next_restart(
        &mut self,
        policy: &Restart,
        uptime: Duration,
        now: Instant,
    ) -> Result<Duration, String> {
        let window = policy.window;
        if let Some(limit) = policy.limit {
            while self.recent.pop_front_if(|at| now - *at >= window).is_some() {}
            if self.recent.len() >= limit as usize {
                return Err(format!(
                    "the limit of {limit} restarts in {window:?} was reached"
                ));
            }
            self.recent.push_back(now);
        }
        if uptime >= window.min(STABLE_RUN) {
            self.in_a_row = 0;
        }
        self.in_a_row = self.in_a_row.saturating_add(1);
        Ok(policy.backoff.delay(self.in_a_row))
    }
}

/// Which of a [`Supervisor`](crate::Supervisor)'s services restart when one of them has to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Only the service that has to restart.
    OneForOne,
    /// All of them.
    OneForAll,
    /// That service and those added after it.
    RestForOne,
}

impl Strategy {
    /// The positions that restart with `position`, among `count` services.
    pub(super) fn affected(self, position: usize, count: usize) -> Range<usize> {
        match self {
            Self::OneForOne => position..position + 1,
            Self::OneForAll => 0..count,
            Self::RestForOne => position..count,
        }
    }
}
