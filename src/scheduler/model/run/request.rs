//! Asking for a run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::RunId;
use super::input::Input;
use super::state::{Due, PartitionKey};
use crate::scheduler::model::data::into::{IntoJobData, deferring_errors};
use crate::scheduler::model::data::map::JobData;
use crate::scheduler::model::job::args::JobArgs;
use crate::scheduler::model::job::key::JobKey;
use crate::scheduler::model::name::check_name;
use crate::throttle::priority::Priority;

/// The most runs that one run may come after.
const MAX_EARLIER: usize = 1_000_000;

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
    /// Whether it is accepted for a job that has not been added yet.
    pub(crate) is_typed: bool,
    pub(crate) input: Input,
    /// Takes the place of `input` on the way to a database.
    pub(crate) encoded_input: Option<Arc<str>>,
    pub(crate) priority: Priority,
    pub(crate) due: Due,
    pub(crate) idempotency_key: Option<String>,
    pub(crate) partition: Option<PartitionKey>,
    pub(crate) unique: Option<Uniqueness>,
    pub(crate) max_wait: Option<Duration>,
    pub(crate) after: BTreeMap<RunId, Need>,
}

/// What a [unique](RunRequest::unique) request does to a run that has its key and has never begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[doc(alias("debounce", "deduplicate"))]
pub enum Unique {
    /// Leaves the existing run as it is.
    Skip,
    /// Gives the existing run this request's data, meta and time. With a delay, that is a debounce.
    Replace,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Uniqueness {
    pub(crate) key: String,
    pub(crate) mode: Unique,
}

/// How a dependency must end before the run that comes after it may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Need {
    Success,
    AnyEnding,
}

impl RunRequest {
    /// A request to run that job with its own data. The job must have been added.
    pub fn new(job: impl Into<JobKey>) -> Self {
        Self {
            job: job.into(),
            is_typed: false,
            input: Input::default(),
            encoded_input: None,
            priority: Priority::default(),
            due: Due::After(Duration::ZERO),
            idempotency_key: None,
            partition: None,
            unique: None,
            max_wait: None,
            after: BTreeMap::new(),
        }
    }

    /// A request to run a typed job with these arguments. If no program has added the job yet, the
    /// run waits for one to.
    pub fn of<A: JobArgs>(args: &A) -> Self {
        Self {
            is_typed: true,
            input: JobData::of_args(args).into(),
            ..Self::new(A::JOB)
        }
    }

    /// The job that it is for.
    pub fn job(&self) -> &JobKey {
        &self.job
    }

    /// Adds data that the run sees in place of the job's, key by key.
    pub fn data(mut self, data: impl IntoJobData) -> Self {
        self.input.data.overlay(&deferring_errors(data));
        self
    }

    /// Adds text that is kept apart from the data, such as a trace context: up to 8 KiB in all.
    /// The run reads it with [`JobContext::meta`](crate::scheduler::JobContext::meta).
    pub fn meta(mut self, key: impl Into<String>, text: impl Into<String>) -> Self {
        self.input.meta.insert(key.into(), text.into().into());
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

    /// Puts it in one of its job's partitions, such as a customer's. Partitions take turns, and each
    /// keeps to the job's [per-partition limits](crate::scheduler::JobSpec::per_partition).
    pub fn partition(mut self, key: impl ToString) -> Self {
        self.partition = Some(Arc::new(key.to_string()));
        self
    }

    /// While the job has a run with this key that has never begun, gives that run and makes no
    /// other. The run keeps its own priority, partition and dependencies.
    ///
    /// If the run with this key has begun, the new one starts once that has ended, however it ends.
    /// So no change is lost.
    ///
    /// ```
    /// use hostling::scheduler::{RunRequest, Unique};
    /// use std::time::Duration;
    ///
    /// // Five seconds after the last edit, and at most a minute after the first.
    /// let request = RunRequest::new("re-index")
    ///     .unique("doc-7", Unique::Replace)
    ///     .delay(Duration::from_secs(5))
    ///     .max_wait(Duration::from_secs(60));
    /// ```
    pub fn unique(mut self, key: impl ToString, mode: Unique) -> Self {
        let key = key.to_string();
        self.unique = Some(Uniqueness { key, mode });
        self
    }

    /// Makes a [unique](Self::unique) run due at most this long after its first request, however
    /// often it is replaced.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.max_wait = Some(wait);
        self
    }

    /// Starts it once these runs have all succeeded: up to 1,000,000, in the same store.
    ///
    /// While one of them has failed, it stays blocked. If one is cancelled, discarded or removed
    /// with its job, it is cancelled.
    pub fn after(self, runs: impl IntoIterator<Item = RunId>) -> Self {
        self.needing(Need::Success, runs)
    }

    /// Starts it once these runs have all finished, whatever their outcomes.
    pub fn after_any_ending(self, runs: impl IntoIterator<Item = RunId>) -> Self {
        self.needing(Need::AnyEnding, runs)
    }

    fn needing(mut self, need: Need, runs: impl IntoIterator<Item = RunId>) -> Self {
        for run in runs {
            let known = self.after.entry(run).or_insert(need);
            // If a run is listed with both needs, the stricter, `Success`, wins.
            if need == Need::Success {
                *known = need;
            }
        }
        self
    }

    /// Replaces `input` with its JSON, which takes far less memory when a million are enqueued together.
    pub(crate) fn encode_input(&mut self) {
        self.encoded_input = std::mem::take(&mut self.input).encode().map(Into::into);
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        for (what, name) in [
            ("idempotency key", self.idempotency_key.as_ref()),
            ("partition", self.partition.as_deref()),
            ("unique key", self.unique.as_ref().map(|it| &it.key)),
        ] {
            name.map_or(Ok(()), |name| check_name(what, name))?;
        }
        if self.is_typed {
            self.job.check()?;
        }
        if self.max_wait.is_some() && self.unique.is_none() {
            return Err("`max_wait` caps the wait of a unique run, and this is not one".into());
        }
        match self.after.len() {
            ..=MAX_EARLIER => self.input.check(),
            count => Err(format!(
                "it comes after {count} runs; the limit is {MAX_EARLIER}"
            )),
        }
    }
}

impl<K: Into<JobKey>> From<K> for RunRequest {
    fn from(job: K) -> Self {
        Self::new(job)
    }
}
