//! The rows of a statement that was queued.

use std::sync::Arc;

use parking_lot::Mutex;

use super::row::{FromRow, Row};
use crate::scheduler::model::{Result, SchedulerError};

/// The rows are available once a later statement has been answered, or the transaction has committed.
#[derive(Clone, Default)]
pub(crate) struct Answer(Arc<Mutex<Option<Vec<Row>>>>);

impl Answer {
    pub(crate) fn of(rows: Vec<Row>) -> Self {
        let answer = Self::default();
        answer.fill(rows);
        answer
    }

    pub(super) fn fill(&self, rows: Vec<Row>) {
        *self.0.lock() = Some(rows);
    }

    #[cfg(feature = "postgres")]
    pub(super) fn has_come(&self) -> bool {
        self.0.lock().is_some()
    }

    pub(crate) fn take(self) -> Result<Vec<Row>> {
        self.0.lock().take().ok_or_else(missing)
    }

    pub(crate) fn rows<T: FromRow>(self) -> Result<Vec<T>> {
        self.take()?.iter_mut().map(Row::get).collect()
    }

    pub(crate) fn row<T: FromRow>(self) -> Result<T> {
        self.rows()?.pop().ok_or_else(missing)
    }
}

fn missing() -> SchedulerError {
    SchedulerError::Store("a statement has no answer".into())
}
