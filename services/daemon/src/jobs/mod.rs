//! Configured jobs on the host's scheduler.

mod action;
mod registry;
pub mod service;
