//! What each database has to provide.

use std::fmt;
use std::hash::Hash;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use jiff::Timestamp;

use super::answer::Answer;
use super::dialect::SqlDialect;
use super::error::with_timeout;
use super::row::{FromRow, Row};
use super::statement::{Batch, Statement, sql};
use crate::scheduler::model::{Result, SchedulerError};

/// Shorter than `SILENCE_TIMEOUT`, so that the error names the lock as the cause. It also ends lock
/// waits that an exited process has left on the server.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(25);

/// What a transaction is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    /// Listing and counting. It writes nothing.
    Report,
    /// Reading and changing rows by their keys. If the process stalls for `stall_limit`, the
    /// database may take its locks away.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    Work {
        stall_limit: Duration,
        /// Whether `BEGIN` may be sent with the first statements. The transaction's time is then an
        /// estimate.
        is_quick: bool,
        /// Whether the connection is known to stay on one server session between transactions.
        has_session: bool,
    },
    /// One statement, which the database commits by itself.
    #[cfg(feature = "postgres")]
    OneStatement,
}

/// A transaction that has begun.
#[derive(Clone, Copy)]
pub(crate) struct Began {
    /// The database's time.
    pub(super) now: Timestamp,
    /// `None` if there is no server that could keep the transaction running after the connection is
    /// dropped.
    pub(super) id: Option<TxId>,
}

/// Identifies a transaction, even behind a pooler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) struct TxId {
    /// When its server started, which tells servers apart.
    pub(super) server: i64,
    pub(super) process: i64,
    /// For a quick transaction, this is when the connection's previous transaction began.
    pub(super) began_at: i64,
}

impl TxId {
    pub(super) fn may_be(self, seen: Self) -> bool {
        (self.server, self.process) == (seen.server, seen.process) && self.began_at <= seen.began_at
    }
}

/// A source of ids, none of which is ever given twice.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Counter {
    Runs,
    /// Jobs, triggers and nodes.
    Others,
}

impl Counter {
    #[cfg(feature = "postgres")]
    pub(super) const ALL: [Self; 2] = [Self::Runs, Self::Others];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Runs => "hostling_run_ids",
            Self::Others => "hostling_other_ids",
        }
    }
}

/// One connection.
#[async_trait]
pub(crate) trait Connection: Send {
    fn dialect(&self) -> &'static SqlDialect;
    async fn rows(&mut self, statement: Statement) -> Result<Vec<Row>>;
    /// Defers the statement until the next one that is waited for, where that saves a round trip.
    async fn queue(&mut self, statement: Statement) -> Result<Answer> {
        self.rows(statement).await.map(Answer::of)
    }
    /// Sends the queued statements, and waits for their answers.
    async fn flush(&mut self) -> Result {
        Ok(())
    }
    /// Runs statements that have no parameters.
    async fn script(&mut self, text: &str) -> Result;
    /// Whether a user has a transaction open on this connection.
    async fn has_transaction(&mut self) -> Result<bool>;
    async fn now(&mut self) -> Result<Timestamp>;
    /// Use `new_ids` instead, which saves the round trip when `count` is 0.
    async fn draw_ids(&mut self, counter: Counter, count: usize) -> Result<Vec<i64>>;
}

/// A connection that the store has made, and so may begin transactions on.
#[async_trait]
pub(crate) trait OwnConnection: Connection {
    /// Sets up a new connection. Called only after the store's schema has been checked.
    async fn configure(&mut self) -> Result;
    /// Begins a transaction, and fails if the server is read-only. On a single-writer database,
    /// `Purpose::Work` opens no transaction until it writes.
    async fn begin(&mut self, purpose: Purpose) -> Result<Began>;
    async fn commit(&mut self) -> Result {
        self.script("COMMIT").await
    }
    async fn roll_back(&mut self) -> Result {
        self.script("ROLLBACK").await
    }
    /// The transactions that the server is working on, or that wait for anything but their client.
    async fn busy_transactions(&mut self) -> Result<Vec<TxId>> {
        Ok(Vec::new())
    }
    /// Moves the id counters past the ids in the tables, if the database stores counters outside its
    /// tables.
    async fn catch_up_counters(&mut self) -> Result {
        Ok(())
    }
    async fn close(self: Box<Self>);
}

impl dyn Connection + '_ {
    pub(crate) async fn send(&mut self, batch: Batch) -> Result {
        self.send_returning::<(i64,)>(batch).await.map(drop)
    }

    pub(crate) async fn send_returning<T: FromRow>(&mut self, batch: Batch) -> Result<Vec<T>> {
        match batch.len() {
            0 => Ok(Vec::new()),
            _ => self.all(self.dialect().spell(batch)).await,
        }
    }

    pub(crate) async fn queue_batch(&mut self, batch: Batch) -> Result<Answer> {
        match batch.len() {
            0 => Ok(Answer::of(Vec::new())),
            _ => self.queue(self.dialect().spell(batch)).await,
        }
    }

    /// Gives `count` new ids, in ascending order. The transaction must be writing.
    pub(crate) async fn new_ids(&mut self, counter: Counter, count: usize) -> Result<Vec<i64>> {
        match count {
            0 => Ok(Vec::new()),
            _ => self.draw_ids(counter, count).await,
        }
    }

    /// Checks that a user's connection is in a transaction. On a single-writer database, also takes the
    /// write lock before the store reads anything: taking it later would fail if another connection had
    /// written in between.
    pub(crate) async fn join_writers(&mut self) -> Result {
        if !self.has_transaction().await? {
            let problem = "the connection is not in a transaction; begin one, or use `enqueue`";
            return Err(SchedulerError::InvalidSetup(problem.into()));
        }
        if self.dialect().has_one_writer {
            self.script("DELETE FROM hostling_meta WHERE false").await?;
        }
        Ok(())
    }

    pub(crate) async fn set_lock_wait(&mut self, wait: Duration) -> Result {
        if let Some(set) = self.dialect().set_lock_wait {
            self.queue(sql(set).bind(wait.as_millis().to_string()))
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn run(&mut self, statement: Statement) -> Result {
        self.rows(statement).await.map(drop)
    }

    pub(crate) async fn all<T: FromRow>(&mut self, statement: Statement) -> Result<Vec<T>> {
        self.rows(statement)
            .await?
            .iter_mut()
            .map(Row::get)
            .collect()
    }

    pub(crate) async fn one<T: FromRow>(&mut self, statement: Statement) -> Result<Option<T>> {
        Ok(self.all(statement).await?.pop())
    }

    /// A map from each row's first columns to its others.
    pub(crate) async fn map<K: FromRow + Eq + Hash, V: FromRow>(
        &mut self,
        statement: Statement,
    ) -> Result<HashMap<K, V>> {
        self.rows(statement)
            .await?
            .iter_mut()
            .map(Row::get)
            .collect()
    }
}

/// Where connections come from. Its `Debug` shows no password.
#[async_trait]
pub(crate) trait Connector: fmt::Debug + Send + Sync {
    fn dialect(&self) -> &'static SqlDialect;
    async fn connect(&self, site: SchemaLocation<'_>) -> Result<Box<dyn OwnConnection>>;

    /// Calls `heard` with each message on the channel, until the connection is lost.
    async fn listen(&self, channel: &str, heard: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result;
}

/// The settings for opening a store that is in a file.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
pub(crate) struct SchemaLocation<'a> {
    pub(super) folder: &'a Path,
    pub(super) may_create: bool,
}

/// Opens a connection as the user's pool would, `after_connect` included. It takes none of the pool's
/// slots, which may all be held by callers that wait for the store.
pub(super) async fn connect_beside<DB: sqlx::Database>(
    pool: &sqlx::Pool<DB>,
    options: <DB::Connection as sqlx::Connection>::Options,
) -> Result<DB::Connection> {
    let twin = pool.options().clone().min_connections(0);
    let twin = twin.max_lifetime(None).idle_timeout(None);
    let connection = with_timeout(twin.connect_lazy_with(options).acquire()).await?;
    Ok(connection.detach())
}
