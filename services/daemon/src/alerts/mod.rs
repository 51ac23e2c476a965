//! `[alerts]`: notices problems and recoveries, and runs a command for each.
//!
//! It only listens to the host and the scheduler, and takes no place in either's limits, so a slow
//! or broken command holds up nothing but later alerts.

mod alert;
mod delivery;
mod job_watch;
pub mod service;
mod service_watch;
mod tracker;
