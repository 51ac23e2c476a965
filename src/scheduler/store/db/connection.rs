//! What each database has to provide.

use std::error::Error;
use std::fmt;
use std::hash::Hash;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use jiff::Timestamp;

use super::answer::Answer;
use super::row::{FromRow, Row};
use super::statement::{Batch, Statement, sql};
use crate::scheduler::model::{Refusal, Result, SchedulerError};

/// A connection that is silent for this long is given up, since a cut network says nothing.
pub(crate) const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// Under `SILENCE_TIMEOUT`, so that the error names the cause. It also ends the waits of a process that
/// has exited.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(25);

/// The pieces of SQL that differ.
pub(crate) struct Dialect {
    /// Whether the database has one writer at a time, and no row locks.
    pub(super) has_one_writer: bool,
    /// Ends a `SELECT` that locks its rows.
    pub(crate) for_update: &'static str,
    /// A condition on `{table}`: the first `$1` rows by `{order}` for which `{condition}` holds. It
    /// leaves out locked ones, since a user's transaction may hold a key for as long as it likes.
    pub(super) first_rows: &'static str,
    /// A condition on `hostling_run`: for each row of `{wanted}`, the first runs that `{head}` selects.
    /// That is up to its `runs`, which is at most `{most}`, and its `room` unless that is null.
    /// Those whose data would bring the total past `$1` are left out.
    pub(crate) heads_of_queues: &'static str,
    /// A condition on `{table}`, whose key is `{key}`: the rows for which `{condition}` holds with any
    /// of `{rows}`, which it calls `wanted`. Each of those costs one look at an index.
    pub(super) rows_for_each: &'static str,
    /// The tables of a `SELECT`: each row of `{outer}`, with the rows of `hostling_run` that the rest of
    /// a `SELECT`, `{inner}`, finds for it. Those are called `head`.
    pub(crate) runs_for_each: &'static str,
    /// A condition on an index that ends with `{column}` and `id`: the rows with that `{value}` and an
    /// id below `{before}`. Read backwards, they cost one look at the index.
    pub(crate) ids_below: &'static str,
    /// Follows a value, and says that `{query}` gives it. That is asked once, and first.
    pub(crate) in_query: &'static str,
    /// The function that makes a JSON array of its arguments.
    pub(crate) json_array: &'static str,
    /// Stands between a name and a pattern that it has to match.
    pub(crate) matches: &'static str,
    /// The pattern for names that have, somewhere, one of each list of characters in turn.
    pub(crate) pattern: fn(&[Vec<char>]) -> String,
    /// Ends a `SELECT` that locks the rows that nobody else has, and leaves out the rest.
    pub(crate) skip_locked: &'static str,
    /// Has the transaction wait `$1` milliseconds for each lock.
    pub(super) set_lock_wait: Option<&'static str>,
    /// Ends a `SELECT` that keeps its rows from being deleted.
    pub(crate) for_key_share: &'static str,
    /// For the log of news: this transaction's id, the first that has not ended, and as JSON those
    /// before that which have not ended either.
    pub(super) transaction_id: &'static str,
    pub(super) next_transaction: &'static str,
    pub(super) open_transactions: &'static str,
    /// Sends `$2` to those who listen on the channel `$1`, when the transaction commits.
    pub(super) notify: Option<&'static str>,
    pub(super) spell: fn(Batch) -> Statement,
    /// Gives a row if the store's tables are there.
    pub(super) find_store: &'static str,
    /// Keeps others from migrating until the transaction ends, and has new tables made beside the
    /// store's others.
    pub(super) lock_schema: &'static str,
    /// Keeps nodes from joining until the transaction ends.
    pub(super) lock_nodes: &'static str,
    /// What the schema's placeholders stand for.
    pub(super) schema_words: [(&'static str, &'static str); 7],
}

impl Dialect {
    pub(crate) fn spell(&self, batch: Batch) -> Statement {
        (self.spell)(batch)
    }

    pub(crate) fn rows_for_each(&self, table: &str, key: &str, condition: &str) -> String {
        let text = self.rows_for_each.replace("{table}", table);
        text.replace("{key}", key).replace("{condition}", condition)
    }

    pub(crate) fn first_rows(&self, table: &str, condition: &str, order: &str) -> String {
        let text = self.first_rows.replace("{table}", table);
        text.replace("{condition}", condition)
            .replace("{order}", order)
    }
}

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
        /// Whether it may begin along with its first statements. Its time is then an estimate.
        is_quick: bool,
        /// Whether the connection is known to keep one session of the server's.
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
    /// `None` if there is no server that could go on with it after the connection is dropped.
    pub(super) id: Option<TxId>,
}

/// Tells a transaction from all others, even behind a pooler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) struct TxId {
    /// When its server started, which tells servers apart.
    pub(super) server: i64,
    pub(super) process: i64,
    /// For a quick one, this is when the connection's last one began.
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
    fn dialect(&self) -> &'static Dialect;
    async fn rows(&mut self, statement: Statement) -> Result<Vec<Row>>;
    /// Sends the statement along with the next that is waited for, where that saves a round trip.
    async fn queue(&mut self, statement: Statement) -> Result<Answer> {
        self.rows(statement).await.map(Answer::of)
    }
    /// Sends the queued statements, and waits for their answers.
    async fn flush(&mut self) -> Result {
        Ok(())
    }
    /// Runs statements that have no parameters.
    async fn script(&mut self, text: &str) -> Result;
    /// Whether a user has a transaction open on it.
    async fn has_transaction(&mut self) -> Result<bool>;
    async fn now(&mut self) -> Result<Timestamp>;
    /// Use `new_ids`, which spares the round trip for none.
    async fn draw_ids(&mut self, counter: Counter, count: usize) -> Result<Vec<i64>>;
}

/// A connection that the store has made, and so may begin transactions on.
#[async_trait]
pub(crate) trait OwnConnection: Connection {
    /// Sets up a new connection, once the store is known to be one that may be touched.
    async fn configure(&mut self) -> Result;
    /// Begins a transaction, and fails if the server is read-only. Where there is one writer, work
    /// goes without one until it writes.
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
    /// Puts the counters ahead of the ids in the tables, where they are kept apart from them.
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

    /// In ascending order. The transaction must be writing.
    pub(crate) async fn new_ids(&mut self, counter: Counter, count: usize) -> Result<Vec<i64>> {
        match count {
            0 => Ok(Vec::new()),
            _ => self.draw_ids(counter, count).await,
        }
    }

    /// Checks that a user's connection is in a transaction, and makes that a writing one before it
    /// reads here, if there is one writer. It could not become one afterwards if another had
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
pub(crate) trait Source: fmt::Debug + Send + Sync {
    fn dialect(&self) -> &'static Dialect;
    async fn connect(&self, site: SchemaLocation<'_>) -> Result<Box<dyn OwnConnection>>;

    /// Calls `heard` with each message on the channel, until the connection is lost.
    async fn listen(&self, channel: &str, heard: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result;
}

/// What a store in a file needs to know.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
pub(crate) struct SchemaLocation<'a> {
    pub(super) folder: &'a Path,
    pub(super) may_create: bool,
}

pub(crate) fn failure(cause: impl Into<Box<dyn Error + Send + Sync>>) -> SchedulerError {
    SchedulerError::Store(cause.into())
}

#[derive(Debug, thiserror::Error)]
#[error("a statement did not find the rows that it expected")]
struct Unexpected;

pub(super) fn unexpected() -> SchedulerError {
    failure(Unexpected)
}

/// Whether the error is that of a statement that was [expecting](Statement::expecting) other rows.
pub(crate) fn is_unexpected(error: &SchedulerError) -> bool {
    matches!(error, SchedulerError::Store(cause) if cause.is::<Unexpected>())
}

pub(super) fn as_expected(rows: Vec<Row>, expected: Option<usize>) -> Result<Vec<Row>> {
    match expected {
        Some(count) if count != rows.len() => Err(unexpected()),
        _ => Ok(rows),
    }
}

/// A connection as the user's pool would make it, `after_connect` included. It takes none of the
/// pool's places, which may all be held by callers that wait for the store.
pub(super) async fn connect_beside<DB: sqlx::Database>(
    pool: &sqlx::Pool<DB>,
    options: <DB::Connection as sqlx::Connection>::Options,
) -> Result<DB::Connection> {
    let twin = pool.options().clone().min_connections(0);
    let twin = twin.max_lifetime(None).idle_timeout(None);
    let connection = patiently(twin.connect_lazy_with(options).acquire()).await?;
    Ok(connection.detach())
}

pub(super) async fn patiently<T>(work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    answer_of(work, false).await
}

pub(super) async fn answer_of<T>(
    work: impl Future<Output = sqlx::Result<T>>,
    may_take_long: bool,
) -> Result<T> {
    let patience = if may_take_long {
        Duration::MAX
    } else {
        SILENCE_TIMEOUT
    };
    match tokio::time::timeout(patience, work).await {
        Ok(result) => result.map_err(describe),
        Err(_) => Err(failure(format!("no answer in {SILENCE_TIMEOUT:?}"))),
    }
}

/// Only the text and code, since sqlx's errors repeat their sources, and name lines of the server's
/// code.
fn describe(error: sqlx::Error) -> SchedulerError {
    let Some(refusal) = error.as_database_error() else {
        return failure(error.to_string());
    };
    failure(Refusal {
        message: refusal.message().into(),
        // SQLite's codes are numbers of up to four digits.
        sqlstate: refusal.code().filter(|it| it.len() == 5).map(Into::into),
    })
}
