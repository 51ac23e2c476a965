//! Child processes: their sessions, their output, and what becomes of them if the daemon dies.

pub mod inherited;
pub mod janitor;
mod members;
pub mod output;
pub mod pid_one;
pub mod running;
pub mod session;
