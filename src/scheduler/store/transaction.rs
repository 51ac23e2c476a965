//! Enqueueing inside a transaction of the user's own.

use super::db::connection::Connection;

/// An open `sqlx::Transaction` on the database that a store is in, or a connection that is inside
/// one. See [`Scheduler::enqueue_in`](crate::scheduler::Scheduler::enqueue_in).
#[expect(private_bounds, reason = "it seals the trait")]
pub trait StoreTransaction: HasConnection {}

pub(crate) trait HasConnection: Send {
    fn connection(&mut self) -> &mut dyn Connection;
}

impl<DB: sqlx::Database<Connection: Connection>> HasConnection for sqlx::Transaction<'_, DB> {
    fn connection(&mut self) -> &mut dyn Connection {
        &mut **self
    }
}

#[cfg(feature = "sqlite")]
impl HasConnection for sqlx::SqliteConnection {
    fn connection(&mut self) -> &mut dyn Connection {
        self
    }
}

#[cfg(feature = "postgres")]
impl HasConnection for sqlx::PgConnection {
    fn connection(&mut self) -> &mut dyn Connection {
        self
    }
}

#[cfg(feature = "sqlite")]
impl StoreTransaction for sqlx::SqliteConnection {}

#[cfg(feature = "postgres")]
impl StoreTransaction for sqlx::PgConnection {}

#[cfg(feature = "sqlite")]
impl StoreTransaction for sqlx::Transaction<'_, sqlx::Sqlite> {}

#[cfg(feature = "postgres")]
impl StoreTransaction for sqlx::Transaction<'_, sqlx::Postgres> {}
