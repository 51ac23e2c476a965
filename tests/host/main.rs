//! The host, through its public API.

mod adding;
mod blocking;
mod by_name;
#[cfg(unix)]
mod child;
mod deadlines;
mod dependencies;
mod dependencies_by_name;
mod dropping;
mod events;
mod failures;
mod health;
#[cfg(feature = "axum")]
mod http;
#[cfg(unix)]
mod logs;
mod probe;
#[cfg(unix)]
#[path = "../examples/program.rs"]
mod program;
mod random_graphs;
mod ready_gate;
mod reload;
mod restarts;
#[cfg(feature = "axum")]
mod rolling_restart;
#[cfg(unix)]
mod signals;
mod singletons;
#[cfg(unix)]
mod slow_log;
mod stress;
mod supervisors;
#[cfg(all(unix, feature = "systemd"))]
mod systemd;
mod tasks;
#[path = "../watchdog/mod.rs"]
mod watchdog;
