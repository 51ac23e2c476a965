//! Hosted services that are one job with one trigger.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::api::setup::Scheduler;
use super::job::JobFn;
use super::model::{JobKey, Pattern, Trigger};
use super::spec::JobSpec;
use crate::cron::error::CronError;
use crate::cron::into_cron::IntoCron;
use crate::host::context::HostContext;
use crate::host::error::Cancelled;
use crate::host::service::HostedService;

/// Runs a job whenever a cron expression matches.
///
/// Like the other built-in services, it is a job on the host's [`Scheduler`]. It fires only after
/// its own start, and its stop waits for its run. While it is stopped, its job is orphaned: the job
/// keeps its pause, saved data, history and waiting runs for a restart.
///
/// ```
/// use hostling::{CronService, Host};
///
/// let mut host = Host::new();
/// host.add_hosted_service(CronService::new("report", "0 9 * * MON-FRI", |ctx| async move {
///     println!("report for {}", ctx.scheduled_at());
///     Ok(())
/// })?);
/// # hostling::Result::<()>::Ok(())
/// ```
#[derive(Debug)]
#[must_use = "a service does nothing until it is added to a host"]
pub struct CronService(JobService);

/// Runs a job at a fixed rate, or with a fixed delay between runs.
///
/// It first fires one period after its start, and belongs to its process even if the host has a
/// database store.
///
/// ```
/// use hostling::{Host, IntervalService};
/// use std::time::Duration;
///
/// let poll = IntervalService::new("poll", Duration::from_secs(5), |_| async { Ok(()) })
///     .initial_delay(Duration::ZERO)
///     .job(|job| job.timeout(Duration::from_secs(3)));
/// Host::new().add_hosted_service(poll);
/// ```
#[derive(Debug)]
#[must_use = "a service does nothing until it is added to a host"]
pub struct IntervalService(JobService);

/// Runs a job once, some time after the service's start.
///
/// It belongs to its process even if the host has a database store, so it fires after each start.
#[derive(Debug)]
#[must_use = "a service does nothing until it is added to a host"]
pub struct TimeoutService(JobService);

impl CronService {
    /// A service and job called `name`, in the system's time zone.
    pub fn new<F, Fut>(
        name: impl Into<JobKey>,
        expression: impl IntoCron,
        job: F,
    ) -> Result<Self, CronError>
    where
        F: JobFn<Fut> + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Ok(Self(JobService::new(
            JobSpec::new(name, job),
            Trigger::cron(expression)?,
        )))
    }

    /// The zone that the expression is read in.
    pub fn timezone(self, zone: TimeZone) -> Self {
        self.trigger(|trigger| trigger.timezone(zone))
    }
}

impl IntervalService {
    /// A service and job called `name`. A period under 1 ms is refused before any service starts.
    pub fn new<F, Fut>(name: impl Into<JobKey>, period: Duration, job: F) -> Self
    where
        F: JobFn<Fut> + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self(JobService::new(
            JobSpec::new(name, job).durable(false),
            Trigger::every(period),
        ))
    }

    /// Counts each period from the end of the run before it.
    pub fn fixed_delay(mut self) -> Self {
        let pattern = &mut self.0.trigger.timing.pattern;
        if let Pattern::Every(period) = *pattern {
            *pattern = Pattern::FixedDelay(period);
        }
        self
    }

    /// First fires this long after its start: at once, if it is zero.
    pub fn initial_delay(self, delay: Duration) -> Self {
        self.trigger(|trigger| trigger.initial_delay(delay))
    }
}

impl TimeoutService {
    /// A service and job called `name`.
    pub fn new<F, Fut>(name: impl Into<JobKey>, delay: Duration, job: F) -> Self
    where
        F: JobFn<Fut> + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self(JobService::new(
            JobSpec::new(name, job).durable(false),
            Trigger::after(delay),
        ))
    }
}

#[derive(Debug)]
struct JobService {
    job: JobSpec,
    trigger: Trigger,
    registration: Option<Arc<Registration>>,
}

/// A service's place in the scheduler. It lasts through restarts, and ends when the service is
/// removed.
#[derive(Debug)]
struct Registration {
    scheduler: Scheduler,
    /// The jobs that the service's stops have left orphaned. A factory may use a new key each time.
    jobs: Mutex<BTreeSet<JobKey>>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        for job in self.jobs.get_mut().iter() {
            self.scheduler.engine.memory.remove_orphan(job);
        }
    }
}

impl JobService {
    fn new(job: JobSpec, trigger: Trigger) -> Self {
        Self {
            job,
            trigger,
            registration: None,
        }
    }

    fn spec(&self) -> JobSpec {
        let mut job = self.job.clone().trigger(self.trigger.clone());
        job.job.definition.has_service = true;
        job
    }

    fn attach(&mut self, context: &HostContext) {
        self.registration = Some(context.kept_across_restarts(|| Registration {
            scheduler: context.scheduler(),
            jobs: Mutex::default(),
        }));
    }

    fn registration(&self) -> anyhow::Result<&Registration> {
        self.registration
            .as_deref()
            .context("the service was not attached to a host")
    }

    fn check(&self) -> anyhow::Result<()> {
        let now = self.registration()?.scheduler.engine.executor.clock.now();
        Ok(self.spec().check(now)?)
    }

    async fn start(&self, token: CancellationToken) -> anyhow::Result<()> {
        let added = token.run_until_cancelled(self.registration()?.scheduler.add_job(self.spec()));
        Ok(added.await.ok_or(Cancelled)??)
    }

    async fn stop(&self, token: CancellationToken) -> anyhow::Result<()> {
        let (registration, job) = (self.registration()?, self.job.key());
        registration.jobs.lock().insert(job.clone());
        let was_cut_off = registration.scheduler.engine.retire(job, &token).await;
        if was_cut_off {
            Err(Cancelled.into())
        } else {
            Ok(())
        }
    }
}

macro_rules! job_services {
    ($($service:ident)*) => {$(
        impl $service {
            /// Changes the job's data or policies, such as its timeout or retries.
            pub fn job(self, change: impl FnOnce(JobSpec) -> JobSpec) -> Self {
                Self(JobService { job: change(self.0.job), ..self.0 })
            }

            /// Changes the trigger, for instance to add jitter or exclusions.
            pub fn trigger(self, change: impl FnOnce(Trigger) -> Trigger) -> Self {
                Self(JobService { trigger: change(self.0.trigger), ..self.0 })
            }
        }

        #[async_trait]
        impl HostedService for $service {
            fn name(&self) -> String {
                self.0.job.key().to_string()
            }

            fn attach(&mut self, context: &HostContext) {
                self.0.attach(context);
            }

            async fn starting(&mut self, _: CancellationToken) -> anyhow::Result<()> {
                self.0.check()
            }

            async fn start(&mut self, token: CancellationToken) -> anyhow::Result<()> {
                self.0.start(token).await
            }

            async fn stop(&mut self, token: CancellationToken) -> anyhow::Result<()> {
                self.0.stop(token).await
            }
        }
    )*};
}

job_services!(CronService IntervalService TimeoutService);
