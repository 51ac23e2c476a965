//! Enqueueing inside a transaction of the user's own.

use super::db::link::Link;

/// An open `sqlx::Transaction` on the database that a store is in, or a connection that is inside
/// one. See [`Scheduler::enqueue_in`](crate::scheduler::Scheduler::enqueue_in).
#[expect(private_bounds, reason = "it seals the trait")]
pub trait StoreTransaction: HasLink {}

pub(crate) trait HasLink: Send {
    fn link(&mut self) -> &mut dyn Link;
}

impl<DB: sqlx::Database<Connection: Link>> HasLink for sqlx::Transaction<'_, DB> {
    fn link(&mut self) -> &mut dyn Link {
        &mut **self
    }
}

#[cfg(feature = "sqlite")]
impl HasLink for sqlx::SqliteConnection {
    fn link(&mut self) -> &mut dyn Link {
        self
    }
}

#[cfg(feature = "postgres")]
impl HasLink for sqlx::PgConnection {
    fn link(&mut self) -> &mut dyn Link {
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
