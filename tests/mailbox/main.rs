//! Mailbox services, through the public API.

mod calls;
mod restarts;
mod sending;
mod shutdown;
mod stress;
mod support;
mod timers;
#[path = "../watchdog/mod.rs"]
mod watchdog;
