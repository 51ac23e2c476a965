//! PostgreSQL.
//!
//! Every setting is local to its transaction, so a pooler may hand the server's connection to
//! someone else in between.

pub(crate) mod connection;
mod script;
mod sequences;
pub(crate) mod server;
mod session;
mod url;
