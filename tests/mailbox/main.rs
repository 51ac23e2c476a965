//! Mailbox services, through the public API.

mod calls;
#[cfg(unix)]
mod example;
mod restarts;
mod sending;
mod shutdown;
mod stress;
mod support;
mod timers;
