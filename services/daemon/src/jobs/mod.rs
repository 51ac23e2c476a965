//! Configured jobs on the host's scheduler.

mod action;
mod declaration;
pub mod loader;
mod registry;
