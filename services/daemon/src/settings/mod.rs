//! The daemon's sections of the configuration, read and checked before anything starts.

pub mod alerts;
mod backoff;
pub mod command;
pub mod control;
pub mod daemon;
mod defaults;
mod env_file;
pub mod job;
pub mod moment;
mod probe;
pub mod process;
pub mod scheduler;
pub mod service;
pub mod store;
mod table;
pub mod trigger;
