//! Asking for a run.

use std::time::Duration;

use jiff::Timestamp;

use super::state::Due;
use crate::scheduler::model::data::into::{IntoJobData, deferring_errors};
use crate::scheduler::model::data::map::JobData;
use crate::scheduler::model::job::key::JobKey;
use crate::scheduler::model::name::check_name;
use crate::throttle::priority::Priority;

/// A request to run a job once, now or later. A job's key alone converts into one.
///
/// ```
/// use hostling::scheduler::RunRequest;
/// use std::time::Duration;
///
/// let request = RunRequest::new("invoice")
///     .data([("CustomerId", 7)])
///     .delay(Duration::from_secs(60))
///     .idempotency_key("invoice-7-2030-01");
/// ```
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until it is enqueued"]
pub struct RunRequest {
    pub(crate) job: JobKey,
    pub(crate) data: JobData,
    pub(crate) priority: Priority,
    pub(crate) due: Due,
    pub(crate) idempotency_key: Option<String>,
}

impl RunRequest {
    /// A request to run that job with its own data.
    pub fn new(job: impl Into<JobKey>) -> Self {
        Self {
            job: job.into(),
            data: JobData::new(),
            priority: Priority::default(),
            due: Due::After(Duration::ZERO),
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

    /// Starts it no sooner than this long after it is enqueued. It replaces [`at`](Self::at).
    pub fn delay(mut self, delay: Duration) -> Self {
        self.due = Due::After(delay);
        self
    }

    /// Starts it no sooner than `time`, and at once if that has passed. It replaces
    /// [`delay`](Self::delay).
    pub fn at(mut self, time: impl Into<Timestamp>) -> Self {
        self.due = Due::At(time.into());
        self
    }

    /// For 24 hours, another request for this job with this key gives the first one's run and
    /// makes no other.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.idempotency_key = Some(key.into());
        self
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let key = self.idempotency_key.as_deref();
        (key.map_or(Ok(()), |key| check_name("idempotency key", key)))
            .and_then(|()| self.data.check().map_err(|error| error.to_string()))
    }
}

impl<K: Into<JobKey>> From<K> for RunRequest {
    fn from(job: K) -> Self {
        Self::new(job)
    }
}
