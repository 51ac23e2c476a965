//! The `hostling` binary, with real signals and real processes.

mod check;
mod cluster;
mod commands;
mod dashboard;
mod harness;
mod inherited;
mod logs;
mod migrate;
mod next;
mod pid_one;
mod policies;
mod reload;
mod services;
mod shipped;
mod slow_log;
mod stopping;
mod store;
mod systemd;
