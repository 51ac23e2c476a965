//! Connections, transactions and the schema. Only `sqlite`, `postgres` and the two modules that
//! it uses know their database.

pub(crate) mod database;
mod dialer;
pub(crate) mod link;
mod loan;
pub(crate) mod pool;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "postgres")]
mod postgres_url;
pub(crate) mod row;
mod schema;
#[cfg(feature = "postgres")]
mod sequences;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
pub(crate) mod statement;
