//! How users describe a job.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::executor::context::{Handler, JobContext, erase, erase_typed};
use super::job::JobFn;
use super::model::{
    IntoJobData, JobArgs, JobDefinition, JobKey, JobSettings, Misfire, Overlap, SchedulerError,
    Trigger, deferring_errors,
};
use super::store::backend::NewJob;
use crate::retry::Retry;
use crate::throttle::limits::Limits;

/// A job to be added to a scheduler: its key, code, data, policies and first triggers.
///
/// ```
/// use hostling::retry::Retry;
/// use hostling::scheduler::{JobSpec, Trigger};
/// use std::time::Duration;
///
/// let job = JobSpec::new("reports/daily", |ctx| async move {
///     println!("report for {}", ctx.scheduled_at());
///     Ok(())
/// })
/// .trigger(Trigger::cron("0 6 * * *")?)
/// .timeout(Duration::from_secs(600))
/// .retry(Retry::times(3));
/// # hostling::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
#[must_use = "a job does nothing until it is added to a scheduler"]
#[doc(alias("background job", "task"))]
pub struct JobSpec {
    pub(crate) job: NewJob,
    pub(crate) durable: bool,
}

impl JobSpec {
    /// A job that this program declares, with its code. Add it each time the program starts: a
    /// database store then carries on from where it was.
    pub fn new<F, Fut>(key: impl Into<JobKey>, handler: F) -> Self
    where
        F: JobFn<Fut> + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self::of(key.into(), Some(erase(handler)))
    }

    /// Like `new`, for a job with typed arguments and a typed result. See [`JobArgs`].
    ///
    /// The arguments are read from the request's or trigger's data, laid over the job's. If they
    /// cannot be, the run fails without retries, and is kept.
    pub fn typed<A, F, Fut>(handler: F) -> Self
    where
        A: JobArgs,
        F: Fn(A, JobContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<A::Output>> + Send + 'static,
    {
        Self::of(A::JOB.into(), Some(erase_typed(handler)))
    }

    /// A job that runs a handler registered by name. Add it once: in a database store it works
    /// after a restart, on every node that registers the handler.
    pub fn for_handler(key: impl Into<JobKey>, handler: impl Into<String>) -> Self {
        Self::of(key.into(), None).set(|job| job.handler = Some(handler.into()))
    }

    fn of(key: JobKey, handler: Option<Handler>) -> Self {
        let job = NewJob {
            definition: JobDefinition::plain(key),
            handler,
            triggers: Vec::new(),
        };
        Self { job, durable: true }
    }

    /// The job's key.
    pub fn key(&self) -> &JobKey {
        &self.job.definition.key
    }

    /// Adds a trigger. A second one needs a [name](Trigger::name).
    pub fn trigger(mut self, trigger: Trigger) -> Self {
        self.job.triggers.push(trigger);
        self
    }

    /// Says what the job is for, in up to 4 KiB.
    pub fn description(self, description: impl Into<String>) -> Self {
        self.set(|job| job.description = Some(description.into()))
    }

    /// Adds data that every run sees, unless its trigger or request has the same key.
    pub fn data(self, data: impl IntoJobData) -> Self {
        self.set(|job| job.data.overlay(&deferring_errors(data)))
    }

    /// What a trigger does when its previous run is unfinished. The default skips the tick.
    pub fn overlap(self, overlap: Overlap) -> Self {
        self.set(|job| job.overlap = overlap)
    }

    /// What becomes of missed ticks. The default makes them one run.
    pub fn misfire(self, misfire: Misfire) -> Self {
        self.set(|job| job.misfire = misfire)
    }

    /// The most runs that may run at once, across all triggers and nodes. Others wait, by priority.
    pub fn max_concurrency(self, limit: u32) -> Self {
        self.set(|job| job.max_concurrency = Some(limit))
    }

    /// Limits each [partition](crate::scheduler::RunRequest::partition) by itself, across all nodes.
    /// `limits` may have a concurrency limit and a rate. Runs with no partition are not limited.
    ///
    /// ```
    /// use hostling::scheduler::JobSpec;
    /// use hostling::throttle::{Limits, Rate};
    ///
    /// let each_customer = Limits::new().max_concurrency(2).rate(Rate::per_second(5));
    /// let job = JobSpec::new("deliver", |_| async { Ok(()) }).per_partition(each_customer);
    /// ```
    #[doc(alias("per-key limit", "tenant"))]
    pub fn per_partition(self, limits: Limits) -> Self {
        self.set(|job| job.per_partition = Some(Box::new(limits)))
    }

    /// Runs each partition's runs one at a time in the order enqueued, through delays, retries and
    /// crashes. One that fails for good holds its partition until it is retried or discarded.
    pub fn ordered_per_partition(self) -> Self {
        self.set(|job| job.ordered_per_partition = true)
    }

    /// Makes each attempt wait for the throttle that is registered under this name.
    ///
    /// An attempt gives its permit up if its own code has to wait for the same throttle. It keeps the
    /// permit if a task that it has spawned waits, so under a concurrency limit make such calls in the
    /// job's own task.
    pub fn throttle(self, name: impl Into<String>) -> Self {
        self.set(|job| job.throttle = Some(name.into()))
    }

    /// Fires an attempt's token once it has run this long, and counts it as a failure.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|job| job.timeout = Some(timeout))
    }

    /// How long a run may go on after a timeout or an interrupt before it is dropped. The default
    /// is 10 s.
    pub fn grace(self, grace: Duration) -> Self {
        self.set(|job| job.grace = grace)
    }

    /// Tries a run again after it fails, panics or times out. The default does not.
    pub fn retry(self, retry: Retry) -> Self {
        self.set(|job| job.retry = retry)
    }

    /// Does not repeat an attempt that a crash or a shutdown cut off; it is kept as a failed run.
    /// By default a database store runs it again.
    pub fn at_most_once(self) -> Self {
        self.set(|job| job.at_most_once = true)
    }

    /// Whether the job lives in the host's database store, if there is one. If not, it belongs to
    /// this process: every replica runs it, and it starts afresh with the process.
    ///
    /// Jobs are durable by default, except those of `IntervalService` and `TimeoutService`.
    pub fn durable(mut self, durable: bool) -> Self {
        self.durable = durable;
        self
    }

    /// Checks the job and its triggers as adding it at `now` would, without a scheduler.
    pub fn check(&self, now: Timestamp) -> Result<(), SchedulerError> {
        let key = self.key();
        let invalid = |problem| SchedulerError::invalid(key, problem);
        key.check()
            .and_then(|()| self.job.definition.settings.check())
            .map_err(invalid)?;
        let mut names = HashSet::new();
        for trigger in &self.job.triggers {
            trigger.check(now).map_err(invalid)?;
            let name = trigger.settings.name.as_str();
            if self.job.triggers.len() > 1 && !names.insert(name) {
                return Err(SchedulerError::DuplicateTrigger(key.clone(), name.into()));
            }
        }
        Ok(())
    }

    fn set(mut self, change: impl FnOnce(&mut JobSettings)) -> Self {
        change(Arc::make_mut(&mut self.job.definition.settings));
        self
    }
}

impl fmt::Debug for JobSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobSpec")
            .field("key", self.key())
            .field("triggers", &self.job.triggers)
            .finish_non_exhaustive()
    }
}
