//! Wall-clock time, real or simulated, and waking on time.
//!
//! Delays and intervals use tokio's monotonic clock, so they follow `tokio::time::pause()` with
//! no set-up. Cron schedules and dates use a [`Clock`], which follows paused time once it is
//! simulated.

pub(crate) mod alarm;
pub(crate) mod clock_kind;
pub(crate) mod readable;
pub(crate) mod seconds;
pub(crate) mod stopwatch;
mod timer_thread;
pub(crate) mod wall;

pub use wall::{Clock, SimulatedClock};
