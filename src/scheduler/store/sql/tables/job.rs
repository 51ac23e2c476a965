//! Rows of `hostling_job`.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::codec::decode;
use super::job_state::Field;
use super::pause::{self, Pause};
use crate::scheduler::model::{JobDefinition, JobKey, JobSettings, Result, SchedulerError};
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::connection::Connection;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Statement, sql};

pub(crate) struct JobRow {
    pub(crate) id: i64,
    pub(crate) key: JobKey,
    pub(crate) handler: Option<String>,
    /// The pause in effect: the job's own, its group's or the global one.
    pub(crate) pause: Pause,
    settings: String,
    pub(crate) saved: String,
}

pub(crate) type Jobs = HashMap<i64, JobRow>;

impl FromRow for JobRow {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: row.get()?,
            key: row.get()?,
            handler: row.get()?,
            pause: row.get()?,
            settings: row.get()?,
            saved: row.get()?,
        })
    }
}

impl JobRow {
    /// The `SELECT` and `FROM` clauses of a statement that gives `JobRow`s.
    pub(crate) fn select() -> String {
        let (pause, saved) = (pause::OF_JOB, Field::SavedData.of("job.id"));
        format!("SELECT id, key, handler, {pause}, settings, {saved} FROM hostling_job AS job")
    }

    pub(crate) fn settings(&self) -> Result<JobSettings, String> {
        decode(&self.settings)
    }

    pub(crate) fn definition(&self) -> Result<JobDefinition, String> {
        self.definition_with(Arc::new(self.settings()?))
    }

    /// Like `definition`, with settings that are already decoded.
    pub(crate) fn definition_with(
        &self,
        settings: Arc<JobSettings>,
    ) -> Result<JobDefinition, String> {
        Ok(JobDefinition {
            key: self.key.clone(),
            settings,
            saved: decode(&self.saved)?,
            has_service: false,
        })
    }
}

/// Locks those of the jobs that exist.
pub(crate) async fn lock(tx: &mut Tx, ids: impl IntoIterator<Item = i64>) -> Result<Jobs> {
    let mut locks = queue_lock(tx, ids.into_iter().collect()).await?;
    tx.flush().await?;
    locks.rows().map(std::mem::take)
}

/// Like `lock`, but only queues the statements. The rows arrive with a later round trip.
pub(crate) async fn queue_lock(tx: &mut Tx, ids: Vec<i64>) -> Result<LockedJobs> {
    let mut locks = LockedJobs::default();
    if !ids.is_empty() {
        tx.write().await?;
        // Lock, then read: a statement that waits for a lock sees other tables as they were before the
        // wait.
        lock_only(&mut **tx, ids.iter().copied()).await?;
        locks.unread = Some(tx.queue(by_id(ids)).await?);
    }
    Ok(locks)
}

/// Queues the statement that locks the jobs, if the database has row locks.
pub(crate) async fn lock_only(
    connection: &mut dyn Connection,
    ids: impl IntoIterator<Item = i64>,
) -> Result {
    let for_update = connection.dialect().for_update;
    if !for_update.is_empty() {
        let lock = format!("SELECT id FROM hostling_job WHERE id IN $1 ORDER BY id {for_update}");
        (connection.queue(sql(lock).list(BTreeSet::from_iter(ids)))).await?;
    }
    Ok(())
}

pub(crate) async fn load(
    connection: &mut dyn Connection,
    ids: impl IntoIterator<Item = i64>,
) -> Result<Jobs> {
    Ok(by_ids(connection.all(by_id(ids)).await?))
}

pub(crate) fn by_id(ids: impl IntoIterator<Item = i64>) -> Statement {
    let select = JobRow::select();
    sql(format!("{select} WHERE id IN $1")).list(BTreeSet::from_iter(ids))
}

/// Gives the key and the id of each of the jobs that exists.
pub(crate) fn ids_of<'a>(keys: impl IntoIterator<Item = &'a str>) -> Statement {
    sql("SELECT key, id FROM hostling_job WHERE key IN $1").list(BTreeSet::from_iter(keys))
}

/// Jobs whose lock has been queued. Their rows are available once a later statement has been answered.
#[derive(Default)]
pub(crate) struct LockedJobs {
    unread: Option<Answer>,
    jobs: Jobs,
}

impl LockedJobs {
    pub(crate) fn rows(&mut self) -> Result<&mut Jobs> {
        if let Some(answer) = self.unread.take() {
            self.jobs = by_ids(answer.rows()?);
        }
        Ok(&mut self.jobs)
    }
}

pub(crate) fn by_ids(jobs: Vec<JobRow>) -> Jobs {
    jobs.into_iter().map(|job| (job.id, job)).collect()
}

/// Locks the job with that key, and gives its id.
pub(crate) async fn lock_one(tx: &mut Tx, key: &JobKey) -> Result<i64> {
    tx.write().await?;
    let for_update = tx.dialect().for_update;
    require(
        &mut **tx,
        key,
        format!("SELECT id FROM hostling_job WHERE key = $1 {for_update}"),
    )
    .await
}

pub(crate) async fn find(connection: &mut dyn Connection, key: &JobKey) -> Result<JobRow> {
    require(connection, key, JobRow::select() + " WHERE key = $1").await
}

async fn require<T: FromRow>(
    connection: &mut dyn Connection,
    key: &JobKey,
    select: String,
) -> Result<T> {
    let job = connection.one(sql(select).bind(key.as_str())).await?;
    job.ok_or_else(|| SchedulerError::UnknownJob(key.clone()))
}
