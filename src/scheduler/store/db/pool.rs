//! A few connections, and transactions on them.
//!
//! sqlx's own pool spends a round trip on each checkout and another on each return.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::change_log::LogEntries;
use super::connection::{Connection, OwnConnection, Purpose};
use super::database::Database;
use super::error::{SILENCE_TIMEOUT, failure};
use super::pooled::{CONTROL_TIMEOUT, ConnectionSlot, Idle, PooledConnection};
use super::row::FromRow;
use super::statement::Statement;
use crate::clock::alarm;
use crate::clock::wall::later;
use crate::scheduler::model::Result;

pub(crate) struct Pool {
    database: Arc<Database>,
    idle: Arc<Idle>,
    slots: Arc<Semaphore>,
}

impl Pool {
    pub(crate) fn new(database: &Arc<Database>, size: usize) -> Arc<Self> {
        Arc::new(Self {
            database: database.clone(),
            idle: Arc::default(),
            slots: Arc::new(Semaphore::new(size)),
        })
    }

    /// A transaction for listing and counting.
    pub(crate) async fn report(self: &Arc<Self>) -> Result<Tx> {
        self.begin(Purpose::Report).await
    }

    /// A transaction that reads, and may go on to [write](Tx::write).
    pub(crate) async fn work(self: &Arc<Self>) -> Result<Tx> {
        self.begin(self.database.work(false)).await
    }

    /// Like `work`, for a transaction of one round trip: only [queued](Connection::queue) statements and
    /// the commit. Its `now` is an estimate, and may be out by the network's jitter.
    pub(crate) async fn quick(self: &Arc<Self>) -> Result<Tx> {
        self.begin(self.database.work(true)).await
    }

    /// The rows of one statement, in a `quick` transaction.
    pub(crate) async fn read<T: FromRow>(self: &Arc<Self>, statement: Statement) -> Result<Vec<T>> {
        let mut tx = self.quick().await?;
        let answer = tx.queue(statement).await?;
        tx.commit().await?;
        answer.rows()
    }

    /// Runs a statement that is a transaction by itself, and has no settings but its own.
    #[cfg(feature = "postgres")]
    pub(crate) async fn alone<T: FromRow>(&self, statement: Statement) -> Result<Vec<T>> {
        let (mut pooled, _) = self.begin_on_any(Purpose::OneStatement).await?;
        let connection: &mut dyn Connection = pooled.connection_mut();
        let rows = connection.all(statement).await?;
        pooled.commit().await.map(|()| rows)
    }

    pub(crate) async fn write(self: &Arc<Self>) -> Result<Tx> {
        let mut tx = self.work().await?;
        tx.write().await?;
        Ok(tx)
    }

    async fn begin(self: &Arc<Self>, purpose: Purpose) -> Result<Tx> {
        let (pooled, now) = self.begin_on_any(purpose).await?;
        Ok(Tx {
            database: self.database.clone(),
            pooled,
            now,
            read_at: Instant::now(),
            log: LogEntries::default(),
        })
    }

    async fn begin_on_any(&self, purpose: Purpose) -> Result<(PooledConnection, Timestamp)> {
        let (slot, dialer) = (
            ConnectionSlot::take(&self.slots).await?,
            &self.database.dialer,
        );
        let idle = self.idle.lock().pop();
        if let Some(connection) = idle {
            let mut pooled =
                PooledConnection::new(connection, slot.clone(), dialer).returning_to(&self.idle);
            if let Ok(Ok(now)) = tokio::time::timeout(CONTROL_TIMEOUT, pooled.begin(purpose)).await
                && dialer.is_current(pooled.server())
            {
                return Ok((pooled, now));
            }
            // The server has restarted or stepped down, or the network has changed. That affects the
            // other idle connections too.
            pooled.discard();
            self.forget();
            dialer.note_lost_connection();
        }
        let mut pooled = self.database.connect(slot).await?.returning_to(&self.idle);
        let now = pooled.begin(purpose).await?;
        dialer.note_new_connection(pooled.server());
        Ok((pooled, now))
    }

    /// Closes the idle connections. The pool can still be used.
    pub(crate) async fn close(&self) {
        for connection in self.take_idle() {
            _ = tokio::time::timeout(CONTROL_TIMEOUT, connection.close()).await;
        }
    }

    pub(crate) fn forget(&self) {
        self.take_idle();
    }

    fn take_idle(&self) -> Vec<Box<dyn OwnConnection>> {
        std::mem::take(&mut self.idle.lock())
    }
}

/// A reading of the database's clock, with the local instant at which it was taken.
#[derive(Clone, Copy)]
pub(crate) struct DatabaseTime(Timestamp, Instant);

impl DatabaseTime {
    pub(crate) fn now(self) -> Timestamp {
        later(self.0, self.1.elapsed())
    }

    /// When the database's clock will show `time`, or just after.
    pub(crate) fn instant(self, time: Timestamp) -> Instant {
        alarm::deadline(
            self.1,
            (self.0.duration_until(time).try_into()).unwrap_or_default(),
        )
    }
}

/// A transaction, which is rolled back if dropped.
pub(crate) struct Tx {
    database: Arc<Database>,
    pooled: PooledConnection,
    /// The database's time when the transaction began, or began to write.
    pub(crate) now: Timestamp,
    read_at: Instant,
    /// The change log entries to publish at commit.
    pub(crate) log: LogEntries,
}

impl Tx {
    /// Must come before any change, and before the reads that a change depends on.
    pub(crate) async fn write(&mut self) -> Result {
        if !self.pooled.is_open() {
            let writer_lock = self.database.writer.clone().lock_owned();
            let writer_lock = tokio::time::timeout(SILENCE_TIMEOUT, writer_lock).await;
            let writer_lock = writer_lock.map_err(|_| failure("the database is locked"))?;
            self.pooled.begin_writing(Some(writer_lock)).await?;
            self.read_clock().await?;
        }
        Ok(())
    }

    /// Brings `now` up to date, after a wait for a lock.
    pub(crate) async fn read_clock(&mut self) -> Result {
        self.now = self.pooled.connection_mut().now().await?;
        self.read_at = Instant::now();
        Ok(())
    }

    /// Identifies the server, since the store's address may lead to different servers over time.
    pub(crate) fn server(&self) -> Option<i64> {
        self.pooled.server()
    }

    pub(crate) fn reading(&self) -> DatabaseTime {
        DatabaseTime(self.now, self.read_at)
    }

    pub(crate) async fn commit(mut self) -> Result {
        (self
            .database
            .publish(self.pooled.connection_mut(), &self.log))
        .await?;
        self.pooled.commit().await
    }
}

impl Deref for Tx {
    type Target = dyn Connection;

    fn deref(&self) -> &Self::Target {
        self.pooled.connection()
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.pooled.connection_mut()
    }
}
