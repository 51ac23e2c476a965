//! How a statement fails: with the database's error, with a timeout, or with unexpected rows.

use std::error::Error;
use std::time::Duration;

use super::row::Row;
use crate::scheduler::model::{Refusal, Result, SchedulerError};

/// A connection that is silent for this long is abandoned, since a network failure may raise no error.
pub(crate) const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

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

pub(super) async fn with_timeout<T>(work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    answer_of(work, false).await
}

pub(super) async fn answer_of<T>(
    work: impl Future<Output = sqlx::Result<T>>,
    may_take_long: bool,
) -> Result<T> {
    let time_limit = if may_take_long {
        Duration::MAX
    } else {
        SILENCE_TIMEOUT
    };
    match tokio::time::timeout(time_limit, work).await {
        Ok(result) => result.map_err(describe),
        Err(_) => Err(failure(format!("no answer in {SILENCE_TIMEOUT:?}"))),
    }
}

/// Keeps only the message and code, since sqlx's errors repeat their sources, and name lines of the
/// server's source code.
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
