//! The scheduler's public calls. They check their arguments, and pick the store.

mod deadlocks;
mod enqueue;
mod registry;
mod results;
pub(crate) mod run_handle;
mod runs;
pub(crate) mod setup;
mod steps;
pub(crate) mod testing;
