//! A job's code, and what it is given when it runs.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use anyhow::Context;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::Error;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use crate::scheduler::model::{
    DataError, JobArgs, JobData, JobKey, NoRetry, Progress, RunId, StopReason, encode_value,
};
use crate::scheduler::rules::admit::RunSlot;

pub(crate) type JobFuture = BoxFuture<'static, anyhow::Result<()>>;

pub(crate) type Handler = Arc<dyn Fn(JobContext) -> JobFuture + Send + Sync>;

pub(crate) fn erase<F, Fut>(handler: F) -> Handler
where
    F: Fn(JobContext) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    Arc::new(move |context| Box::pin(handler(context)))
}

/// Wraps a typed handler. The run fails for good if its arguments cannot be read or its result stored.
pub(crate) fn erase_typed<A, F, Fut>(handler: F) -> Handler
where
    A: JobArgs,
    F: Fn(A, JobContext) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = anyhow::Result<A::Output>> + Send + 'static,
{
    erase(move |context: JobContext| {
        // Leave out the data that other runs have saved: it is not part of this run's arguments.
        let attempt = context.attempt.clone();
        let mut data = attempt.job.settings.data.clone();
        data.overlay(&attempt.input.data);
        let args = data.to_args();
        let work = args.map(|args| handler(args, context));
        async move {
            let work = work.context("its arguments cannot be read");
            let output = work.map_err(NoRetry::new)?.await?;
            let refusal = |problem: &dyn fmt::Display| {
                NoRetry::new(anyhow::anyhow!("its result cannot be kept: {problem}"))
            };
            let json = encode_value(&output).map_err(|error| refusal(&error.problem()))?;
            // Check that the result can be read back (JSON has no NaN, say), or callers would find out
            // too late.
            serde_json::from_str::<A::Output>(&json).map_err(|error| refusal(&error))?;
            if json != "null" {
                attempt.set_result(json);
            }
            Ok(())
        }
    })
}

/// The scheduler's engine, type-erased because this layer cannot import it. Each worker has its own outer
/// `Arc`, so that cores do not contend for one reference count.
pub(crate) type Owner = Arc<Arc<dyn Any + Send + Sync>>;

/// One attempt at a run, as the job sees it. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct JobContext {
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) owner: Owner,
    /// `None` if the job is called directly, without the executor.
    pub(crate) slot: Option<RunSlot>,
}

impl JobContext {
    /// The job.
    pub fn job(&self) -> &JobKey {
        &self.attempt.job.key
    }

    /// The name of the trigger that fired, or `None` if the run was requested.
    pub fn trigger(&self) -> Option<&str> {
        self.attempt.run.trigger()
    }

    /// The run's id. It is the same on every attempt, so it serves as an idempotency key.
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

    /// Whether the run fails for good if this attempt fails.
    pub fn is_last_attempt(&self) -> bool {
        (self.attempt.job.settings.retry.delay_after(self.attempt())).is_none()
    }

    /// The [partition](crate::scheduler::RunRequest::partition) of its request.
    pub fn partition(&self) -> Option<&str> {
        self.attempt.run.partition()
    }

    /// One entry of its request's [meta](crate::scheduler::RunRequest::meta).
    pub fn meta(&self, key: &str) -> Option<&str> {
        self.attempt.input.meta.text(key)
    }

    /// The job's data, then what earlier runs saved, then the trigger's or request's data, each
    /// laid over the one before, key by key.
    pub fn data(&self) -> JobData {
        let mut data = self.attempt.job.data();
        data.overlay(&self.attempt.input.data);
        data
    }

    /// Changes one key of the job's data for later runs. All the job's runs share this data. For state
    /// that belongs to this run, use [`checkpoint`](Self::checkpoint) or [`step`](Self::step).
    ///
    /// The change is stored when this attempt ends, however it ends, and outlives a replacement
    /// of the job. Runs that overlap each see the data as it was when they began; give the job a
    /// concurrency limit of 1 if each builds on the last.
    pub fn save(&self, key: impl Into<String>, value: impl Serialize) -> Result<(), DataError> {
        let value = serde_json::to_value(value).map_err(DataError::custom)?;
        self.attempt.save(key.into(), Some(value))
    }

    /// Deletes a key that was [saved](Self::save), when this attempt ends.
    pub fn unsave(&self, key: impl Into<String>) {
        _ = self.attempt.save(key.into(), None);
    }

    /// Reports this attempt's progress, for [`RunInfo::progress`](crate::scheduler::RunInfo).
    /// Call it as often as you like: it is written to a database at most four times a second.
    pub fn set_progress(&self, done: u64, total: u64) {
        let [done, total] = [done, total].map(|count| count.min(i64::MAX as u64));
        self.attempt.set_progress(Progress { done, total });
    }

    /// Appends text to this attempt's output. History keeps the last 16 KiB.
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

    /// When the grace period ends, once the token has fired. An async job is then dropped.
    pub fn deadline(&self) -> Option<Instant> {
        Some(self.attempt.stop()?.deadline)
    }
}
