//! The services that `[services.NAME]` can describe.

pub mod add;
mod command;
mod health_check;
mod heartbeat;
mod ready;
pub mod state;
