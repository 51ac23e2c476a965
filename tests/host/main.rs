//! The host, through its public API.

mod adding;
mod blocking;
mod by_name;
#[cfg(unix)]
mod child;
mod deadlines;
mod dropping;
#[cfg(unix)]
mod examples;
mod failures;
mod health;
mod probe;
mod ready_gate;
mod reload;
mod restarts;
#[cfg(unix)]
mod signals;
mod stress;
mod supervisors;
#[cfg(all(unix, feature = "systemd"))]
mod systemd;
