//! The `hostling` binary, with real signals and real processes.

mod alerts;
mod check;
mod cluster;
mod commands;
mod control;
mod crontab;
mod dashboard;
mod defaults;
mod harness;
mod inherited;
mod logs;
mod migrate;
mod next;
mod pid_one;
mod policies;
mod reload;
mod runs;
mod server;
mod services;
mod set_up;
mod shipped;
mod slow_log;
mod stopping;
mod store;
mod systemd;
