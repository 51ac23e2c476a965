//! How much is kept of runs that have finished.

use std::time::Duration;

/// How much a store keeps of the runs that have succeeded or been cancelled, for
/// [`Scheduler::run`](crate::scheduler::Scheduler::run). Past any bound, the earliest to end are
/// deleted.
///
/// The default is a day, 100,000 runs and 64 MiB. Failed runs are kept apart from this.
///
/// ```
/// use hostling::{Host, scheduler::Retention};
/// use std::time::Duration;
///
/// let a_week = Retention::new().max_age(Duration::from_hours(7 * 24));
/// Host::new().scheduler().retention(a_week.max_runs(1_000_000));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retention {
    pub(crate) max_age: Duration,
    pub(crate) max_runs: usize,
    pub(crate) max_bytes: usize,
    pub(crate) max_history: usize,
}

impl Retention {
    /// The default.
    pub const fn new() -> Self {
        Self {
            max_age: Duration::from_hours(24),
            max_runs: 100_000,
            max_bytes: 64 << 20,
            max_history: 100,
        }
    }

    /// How long after its end a run is kept.
    pub const fn max_age(mut self, age: Duration) -> Self {
        self.max_age = age;
        self
    }

    /// How many runs are kept, of all jobs together.
    pub const fn max_runs(mut self, runs: usize) -> Self {
        self.max_runs = runs;
        self
    }

    /// How much room their data, errors and output may take together.
    pub const fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// How many attempts each job's [history](crate::scheduler::Scheduler::history) keeps, regardless of
    /// the other bounds. The default is 100, and the number is clamped to between 1 and 10,000.
    pub fn max_history(mut self, attempts: usize) -> Self {
        self.max_history = attempts.clamp(1, 10_000);
        self
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self::new()
    }
}
