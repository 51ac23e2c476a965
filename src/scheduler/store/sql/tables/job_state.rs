//! Rows of `hostling_job_state`. A job has no row until its first change. Each change needs the job's lock.

use super::versioned::Versioned;
use crate::scheduler::model::Result;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{Scalar, rows, sql};

const STATES: Versioned = Versioned {
    table: "hostling_job_state",
    key: &["job_id"],
    version: "version",
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
    /// See `epoch.rs`.
    Epoch,
    SkippedTicks,
    SavedData,
}

impl Field {
    /// The column's name, and its initial value as SQL.
    fn column(self) -> (&'static str, &'static str) {
        match self {
            Self::Epoch => ("epoch", "0"),
            Self::SkippedTicks => ("skipped", "0"),
            Self::SavedData => ("saved", "'{}'"),
        }
    }

    /// SQL for this field's value for the job with that id.
    pub(crate) fn of(self, job: &str) -> String {
        let (column, first) = self.column();
        format!("coalesce({}, {first})", STATES.column(column, job))
    }

    /// For each job that still exists, adds the value to this field or, for `SavedData`, replaces the
    /// field.
    pub(crate) async fn change<V: Scalar + Copy>(self, tx: &mut Tx, jobs: &[(i64, V)]) -> Result {
        let (column, is_data) = (self.column().0, self == Self::SavedData);
        let before = match is_data {
            true => String::new(),
            false => format!("hostling_job_state.{column} +"),
        };
        let change = sql(format!(
            "INSERT INTO hostling_job_state (job_id, version, {column})
            SELECT job, coalesce({}, 0), value FROM {{rows}} AS change
            WHERE (SELECT id FROM hostling_job WHERE id = job) IS NOT NULL
            ON CONFLICT (job_id, version) DO UPDATE SET
                version = excluded.version + 1, {column} = {before} excluded.{column}",
            STATES.column("version", "change.job")
        ));
        let jobs = (rows(jobs).column("job", |it| it.0)).column("value", |it| it.1);
        (tx.queue_batch(jobs.within(change.private(is_data))).await).map(drop)
    }
}
