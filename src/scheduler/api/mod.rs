//! The scheduler's public calls. They check their arguments, and pick the store.

mod registry;
pub(crate) mod run_handle;
mod runs;
pub(crate) mod setup;
