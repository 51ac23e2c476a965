//! An axum router as a hosted service.
//!
//! `service` binds the port and owns a `server`, which accepts clients and runs a task for each
//! `connection`. That task shares its `socket` with hyper, and so can close it even after an upgrade.

mod connection;
mod probes;
mod server;
pub(crate) mod service;
mod socket;
