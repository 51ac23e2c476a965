//! The host, through its public API.

mod adding;
mod blocking;
mod by_name;
#[cfg(unix)]
mod child;
mod deadlines;
mod dropping;
mod failures;
mod health;
#[cfg(unix)]
mod logs;
mod probe;
#[cfg(unix)]
#[path = "../examples/program.rs"]
mod program;
mod ready_gate;
mod reload;
mod restarts;
#[cfg(unix)]
mod signals;
#[cfg(unix)]
mod slow_log;
mod stress;
mod supervisors;
#[cfg(all(unix, feature = "systemd"))]
mod systemd;
