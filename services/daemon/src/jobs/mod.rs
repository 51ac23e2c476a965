//! Configured jobs on the host's scheduler.

mod action;
pub mod declaration;
pub mod loader;
mod registry;
