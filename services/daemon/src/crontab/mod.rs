//! Turns a crontab into configuration that behaves as cron would.

mod command;
pub mod import;
mod line;
mod schedule;
mod toml;
mod user_column;
