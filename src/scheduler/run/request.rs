//! Asking for a run, and following it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::SetOnce;

use super::id::RunId;
use super::record::Outcome;
use crate::scheduler::data::into::{IntoJobData, deferring_errors};
use crate::scheduler::data::map::JobData;
use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::job::key::JobKey;
use crate::scheduler::name::check_name;
use crate::throttle::priority::Priority;

/// How long an idempotency key is remembered.
pub(crate) const KEY_LIFETIME: std::time::Duration = std::time::Duration::from_secs(86_400);

/// A request to run a job once, now. A job's key alone converts into one.
///
/// ```
/// use hostling::scheduler::RunRequest;
///
/// let request = RunRequest::new("invoice")
///     .data([("CustomerId", 7)])
///     .idempotency_key("invoice-7-2030-01");
/// ```
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until it is enqueued"]
pub struct RunRequest {
    pub(crate) job: JobKey,
    pub(crate) data: JobData,
    pub(crate) priority: Priority,
    pub(crate) idempotency_key: Option<String>,
}

impl RunRequest {
    /// A request to run that job with its own data.
    pub fn new(job: impl Into<JobKey>) -> Self {
        Self {
            job: job.into(),
            data: JobData::new(),
            priority: Priority::default(),
            idempotency_key: None,
        }
    }

    /// Adds data that the run sees in place of the job's, key by key.
    pub fn data(mut self, data: impl IntoJobData) -> Self {
        self.data.overlay(&deferring_errors(data));
        self
    }

    /// Decides whose run goes first when several wait.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// For 24 hours, another request for this job with this key gives the first one's run and
    /// makes no other.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.idempotency_key = Some(key.into());
        self
    }

    pub(crate) fn check(&self) -> Result {
        let key = self.idempotency_key.as_deref();
        (key.map_or(Ok(()), |key| check_name("idempotency key", key)))
            .and_then(|()| self.data.check().map_err(|error| error.to_string()))
            .map_err(|problem| SchedulerError::invalid(&self.job, problem))
    }
}

impl<K: Into<JobKey>> From<K> for RunRequest {
    fn from(job: K) -> Self {
        Self::new(job)
    }
}

/// Where the end of a run can be awaited.
#[async_trait]
pub(crate) trait OutcomeSource: Send + Sync {
    async fn outcome(&self, run: RunId) -> Result<Outcome>;
    /// Looks once. `None` unless the run is known to have ended.
    async fn outcome_so_far(&self, run: RunId) -> Option<Outcome>;
}

#[async_trait]
impl OutcomeSource for SetOnce<Outcome> {
    async fn outcome(&self, _: RunId) -> Result<Outcome> {
        Ok(self.wait().await.clone())
    }

    async fn outcome_so_far(&self, _: RunId) -> Option<Outcome> {
        self.get().cloned()
    }
}

/// A run that was requested. Dropping the handle leaves the run as it is.
#[derive(Clone)]
pub struct RunHandle {
    pub(crate) id: RunId,
    pub(crate) is_duplicate: bool,
    pub(crate) source: Arc<dyn OutcomeSource>,
}

impl RunHandle {
    /// The run.
    pub fn id(&self) -> RunId {
        self.id
    }

    /// Whether the request's idempotency key was known, so that this is an earlier request's run.
    pub fn is_duplicate(&self) -> bool {
        self.is_duplicate
    }

    /// Waits for the run's last attempt to end, on whichever node it runs.
    ///
    /// If this host shuts down first, a run in memory ends as [`Outcome::Cancelled`]. A run in a
    /// database stays there, and the wait ends with [`SchedulerError::ShutDown`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn outcome(&self) -> std::result::Result<Outcome, SchedulerError> {
        self.source.outcome(self.id).await
    }
}

impl fmt::Debug for RunHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunHandle")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
