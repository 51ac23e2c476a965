//! Connections, transactions and the schema. Only `postgres` and `sqlite` know their database.

pub(crate) mod database;
pub(crate) mod link;
pub(crate) mod pool;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod schema;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
pub(crate) mod statement;
