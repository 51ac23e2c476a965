//! Connections, transactions and the schema. Only `sqlite` and `postgres` are specific to one database.

pub(crate) mod answer;
pub(crate) mod change_log;
pub(crate) mod connection;
pub(crate) mod database;
pub(crate) mod dialect;
mod dialer;
pub(crate) mod error;
pub(crate) mod pool;
mod pooled;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
pub(crate) mod ranges;
pub(crate) mod row;
mod schema;
mod schema_1;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
pub(crate) mod statement;
