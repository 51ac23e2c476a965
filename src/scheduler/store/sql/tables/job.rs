//! Rows of `hostling_job`.

use std::sync::Arc;

use foldhash::HashMap;

use super::codec::decode;
use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::job::definition::JobDefinition;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::job::policy::JobSettings;
use crate::scheduler::store::sql::db::link::Link;
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::{Row, sql};

/// Above 0 if `job` is paused by name, by group or with everything. It allows for an outer join.
pub(crate) const PAUSES: &str = "(coalesce(job.paused, 0) +
    (SELECT count(*) FROM hostling_pause WHERE job_group IN ('', job.job_group)))";

pub(crate) struct JobRow {
    pub(crate) id: i64,
    pub(crate) key: JobKey,
    pub(crate) handler: Option<String>,
    pub(crate) is_paused: bool,
    settings: String,
    pub(crate) saved: String,
}

pub(crate) type Jobs = HashMap<i64, JobRow>;

impl JobRow {
    /// The start of a statement whose rows [`read`](Self::read) understands.
    pub(crate) fn select() -> String {
        format!("SELECT id, key, handler, {PAUSES}, settings, saved FROM hostling_job AS job")
    }

    pub(crate) fn read(row: &mut Row) -> Self {
        Self {
            id: row.int(),
            key: row.text().into(),
            handler: row.maybe_text(),
            is_paused: row.flag(),
            settings: row.text(),
            saved: row.text(),
        }
    }

    pub(crate) fn settings(&self) -> Result<JobSettings, String> {
        decode(&self.settings)
    }

    pub(crate) fn definition(&self) -> Result<JobDefinition, String> {
        Ok(JobDefinition {
            key: self.key.clone(),
            settings: Arc::new(self.settings()?),
            saved: decode(&self.saved)?,
            has_service: false,
        })
    }
}

/// Locks those of the jobs that exist.
pub(crate) async fn lock(tx: &mut Tx, ids: impl IntoIterator<Item = i64>) -> Result<Jobs> {
    let mut ids = Vec::from_iter(ids);
    ids.sort_unstable();
    ids.dedup();
    tx.write().await?;
    let (select, for_update) = (JobRow::select(), tx.dialect().for_update);
    let lock = sql(format!("{select} WHERE id IN $1 ORDER BY id {for_update}"));
    let jobs: Vec<_> = tx.read(lock.list(ids), JobRow::read).await?;
    Ok(jobs.into_iter().map(|job| (job.id, job)).collect())
}

pub(crate) async fn lock_one(tx: &mut Tx, key: &JobKey) -> Result<JobRow> {
    tx.write().await?;
    let for_update = tx.dialect().for_update;
    require(&mut **tx, key, for_update).await
}

pub(crate) async fn find(link: &mut dyn Link, key: &JobKey) -> Result<JobRow> {
    require(link, key, "").await
}

async fn require(link: &mut dyn Link, key: &JobKey, locking: &str) -> Result<JobRow> {
    let find = sql(format!("{} WHERE key = $1 {locking}", JobRow::select()));
    match link.row(find.bind(key.as_str())).await? {
        Some(mut row) => Ok(JobRow::read(&mut row)),
        None => Err(SchedulerError::UnknownJob(key.clone())),
    }
}
