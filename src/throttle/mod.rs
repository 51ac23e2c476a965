//! Rate and concurrency limits for async work, with or without a host.
//!
//! A [`Throttle`] enforces [`Limits`]. A [`ThrottleGroup`] keeps one throttle per key, and a
//! [`Batcher`] gathers items so that fewer calls are needed.
//!
//! ```
//! use hostling::throttle::{Limits, Rate, Throttle};
//!
//! # #[tokio::main] async fn main() -> hostling::Result {
//! let api = Throttle::new(Limits::new().max_concurrency(4).rate(Rate::per_second(10)))?;
//! let answer = api.run(async { 6 * 7 }).await?;
//! assert_eq!(answer, 42);
//! # Ok(()) }
//! ```

mod admission;
mod attempts;
mod batcher;
pub(crate) mod call;
mod counters;
pub(crate) mod error;
mod group;
pub(crate) mod handle;
pub(crate) mod holder;
#[cfg(test)]
mod interleavings;
#[cfg(feature = "tower")]
mod layer;
pub(crate) mod limits;
mod overflow;
mod pace;
pub(crate) mod permit;
mod position;
pub(crate) mod priority;
mod queue;
pub(crate) mod rate;
mod report;
mod reservoir;
mod run_future;
mod service;
mod shared;
mod state;
mod timer_task;
mod timers;
mod waiters;
mod wakeups;
mod window;

pub use batcher::{Batcher, BatcherClosed, Batches};
pub use call::Call;
pub use error::{LimitsError, ThrottleError};
pub use group::ThrottleGroup;
pub use handle::{Backlog, Throttle};
#[cfg(feature = "tower")]
pub use layer::{ThrottleLayer, Throttled};
pub use limits::Limits;
pub use overflow::Overflow;
pub use permit::Permit;
pub use priority::{Priority, PriorityError};
pub use rate::Rate;
pub use report::{Event, Stats};
pub use reservoir::Reservoir;
pub use service::ThrottleService;
