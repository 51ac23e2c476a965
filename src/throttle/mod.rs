//! Rate and concurrency limits.

pub(crate) mod admission;
pub(crate) mod priority;
pub(crate) mod queue;

pub use priority::{Priority, PriorityError};
