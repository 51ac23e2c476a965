//! The commands that work on a scheduler. The same code runs in a daemon, on its own scheduler,
//! and in the command line, on a client of the database.

pub mod execute;
mod history;
mod jobs;
mod runs;
pub mod task;
mod trigger;
