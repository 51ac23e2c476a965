//! The scheduler in memory, to the millisecond on paused time. What every store must do alike is
//! in `tests/stores`.

mod built_in_restarts;
mod built_ins;
mod clock_changes;
mod data;
mod events;
mod failures;
mod history;
mod limits;
mod middleware;
mod model;
mod partitions;
mod refusals;
mod reports;
mod runs;
mod set_up;
mod shutdown;
mod stage;
mod stored_outcomes;
mod threads;
mod triggers;
#[path = "../watchdog/mod.rs"]
mod watchdog;
