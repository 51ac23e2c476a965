//! A job's code, and what it is given when it runs.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::Error;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use crate::scheduler::model::{DataError, JobData, JobKey, RunId, StopReason};

pub(crate) type JobFuture = BoxFuture<'static, anyhow::Result<()>>;

pub(crate) type Handler = Arc<dyn Fn(JobContext) -> JobFuture + Send + Sync>;

pub(crate) fn erase<F, Fut>(handler: F) -> Handler
where
    F: Fn(JobContext) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    Arc::new(move |context| Box::pin(handler(context)))
}

/// One attempt at a run, as the job sees it. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct JobContext {
    pub(crate) attempt: Arc<Attempt>,
}

impl JobContext {
    pub(crate) fn of(attempt: &Arc<Attempt>) -> Self {
        let attempt = attempt.clone();
        Self { attempt }
    }

    /// The job.
    pub fn job(&self) -> &JobKey {
        &self.attempt.job.key
    }

    /// The name of the trigger that fired, or `None` if the run was requested.
    pub fn trigger(&self) -> Option<&str> {
        self.attempt.run.trigger()
    }

    /// The run. It is the same on every attempt, so it serves as an idempotency key.
    pub fn run_id(&self) -> RunId {
        self.attempt.run.id
    }

    /// The tick that this run is for, or the time that was requested, however late it began.
    pub fn scheduled_at(&self) -> Timestamp {
        self.attempt.run.scheduled_at
    }

    /// Which attempt this is, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt.run.attempt
    }

    /// The job's data, then what earlier runs saved, then the trigger's or request's data, each
    /// laid over the one before, key by key.
    pub fn data(&self) -> JobData {
        let mut data = self.attempt.job.data();
        data.overlay(&self.attempt.data);
        data
    }

    /// Changes one key of the job's data for later runs.
    ///
    /// The change is stored when this attempt ends, however it ends, and outlives a replacement
    /// of the job. Runs that overlap each see the data as it was when they began; give the job a
    /// concurrency limit of 1 if each builds on the last.
    pub fn save(&self, key: impl Into<String>, value: impl Serialize) -> Result<(), DataError> {
        let value = serde_json::to_value(value).map_err(DataError::custom)?;
        self.attempt.save(key.into(), value)
    }

    /// Adds text to the output that history keeps for this attempt: its last 16 KiB.
    pub fn write_output(&self, text: &str) {
        self.attempt.write_output(text);
    }

    /// Fires when the run should stop: at shutdown, on timeout, or when it is interrupted.
    ///
    /// `Ok` says that the work is done, so a run that gives up must return an error. At shutdown, a
    /// database store then queues it again.
    ///
    /// ```
    /// use hostling::{Cancelled, scheduler::JobSpec};
    /// # async fn import() -> hostling::Result { Ok(()) }
    ///
    /// let job = JobSpec::new("import", |ctx| async move {
    ///     ctx.token().run_until_cancelled(import()).await.ok_or(Cancelled)?
    /// });
    /// ```
    pub fn token(&self) -> &CancellationToken {
        self.attempt.token()
    }

    /// Waits for a timeout or an interrupt, for a job that would rather finish than stop at
    /// shutdown.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn interrupted(&self) {
        self.attempt.interrupted().await;
    }

    /// Why the token fired, once it has.
    pub fn stop_reason(&self) -> Option<StopReason> {
        Some(self.attempt.stop()?.reason)
    }

    /// When the run will be dropped, once the token has fired.
    pub fn deadline(&self) -> Option<Instant> {
        Some(self.attempt.stop()?.deadline)
    }
}
