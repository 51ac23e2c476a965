//! The socket through which the command line reaches a running daemon.

pub mod client;
pub mod protocol;
pub mod server;
pub mod socket;
pub mod status;
