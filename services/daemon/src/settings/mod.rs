//! The daemon's sections of the configuration, read and checked before anything starts.

mod backoff;
pub mod command;
pub mod daemon;
pub mod job;
pub mod moment;
mod probe;
pub mod service;
pub mod store;
mod table;
pub mod trigger;
