//! Testing jobs, and the code that enqueues them, with no host running.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::setup::Scheduler;
use crate::host::entry::Host;
use crate::scheduler::executor::attempt::Attempt;
use crate::scheduler::executor::context::{JobContext, Owner};
use crate::scheduler::model::{IntoJobData, JobArgs, JobData, Query, Run, RunId, SchedulerError};
use crate::scheduler::spec::JobSpec;
use crate::throttle::priority::Priority;

/// What a job left behind in [`JobSpec::run_alone`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Trial<T = ()> {
    /// What a typed job returned.
    pub result: T,
    /// What it saved for later runs.
    pub saved: JobData,
    /// What it wrote for its history.
    pub output: String,
    /// Its [`JobContext::scheduler`], which has what it [enqueued](Scheduler::enqueued) and runs
    /// nothing.
    pub scheduler: Scheduler,
    _host: Mutex<Host>,
}

/// Testing.
impl JobSpec {
    /// Runs the job's code once with `data` laid over its own, with no host, trigger or policy.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> hostling::Result {
    /// use hostling::scheduler::JobSpec;
    ///
    /// let job = JobSpec::new("count", |ctx| async move {
    ///     Ok(ctx.save("count", ctx.data().require::<u32>("count")? + 1)?)
    /// });
    /// let trial = job.run_alone([("count", 1)]).await?;
    /// assert_eq!(trial.saved.require::<u32>("count")?, 2);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the job's future.
    pub async fn run_alone(&self, data: impl IntoJobData) -> anyhow::Result<Trial> {
        self.try_out(data.into_job_data()?, |_| Ok(())).await
    }

    /// [The same](Self::run_alone) for a typed job, with its result.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the job's future.
    pub async fn run_alone_with<A: JobArgs>(&self, args: &A) -> anyhow::Result<Trial<A::Output>> {
        let problem = format!("these are the arguments of job {:?}", A::JOB);
        anyhow::ensure!(
            *self.key() == A::JOB,
            SchedulerError::invalid(self.key(), problem)
        );
        (self.try_out(JobData::of_args(args), |json| serde_json::from_str(json))).await
    }

    async fn try_out<T>(
        &self,
        data: JobData,
        read: impl FnOnce(&str) -> serde_json::Result<T>,
    ) -> anyhow::Result<Trial<T>> {
        let problem = "it names a handler, and has no code of its own to run";
        let handler = self.job.handler.as_ref();
        let handler = handler.ok_or_else(|| SchedulerError::invalid(self.key(), problem))?;
        self.job.definition.settings.data.check()?;
        data.check()?;
        let run = Run::new(RunId::in_memory(0), Priority::default(), Timestamp::now());
        let host = Host::new();
        let context = JobContext {
            attempt: Arc::new(Attempt::new(
                run,
                Arc::new(self.job.definition.clone()),
                data.into(),
            )),
            owner: Owner::new(host.scheduler().engine),
            slot: None,
        };
        handler(context.clone()).await?;
        let (left, mut saved) = (context.attempt.take_data(), JobData::new());
        left.saved.apply_to(&mut saved);
        Ok(Trial {
            result: read(left.result.as_deref().unwrap_or("null"))?,
            saved,
            output: left.output,
            scheduler: host.scheduler(),
            _host: Mutex::new(host),
        })
    }
}

/// Testing.
impl Scheduler {
    /// The arguments of each run of a typed job that the store has, in the order enqueued. No host
    /// need be running, and the job need not have been added.
    ///
    /// ```
    /// use hostling::scheduler::{JobArgs, RunRequest};
    ///
    /// #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    /// struct Welcome {
    ///     user: u64,
    /// }
    /// # impl JobArgs for Welcome { const JOB: &'static str = "welcome"; type Output = (); }
    ///
    /// # #[tokio::main] async fn main() -> hostling::Result {
    /// let host = hostling::Host::new();
    /// host.scheduler().enqueue(RunRequest::of(&Welcome { user: 7 })).await?;
    /// assert_eq!(host.scheduler().enqueued::<Welcome>().await?, [Welcome { user: 7 }]);
    /// # Ok(()) }
    /// ```
    pub async fn enqueued<A: JobArgs>(&self) -> Result<Vec<A>, SchedulerError> {
        let runs = self.runs(Query::all().job(A::JOB)).await?.into_iter().rev();
        runs.map(|run| {
            let unreadable = |error| format!("the arguments of run {}: {error}", run.id);
            (run.data.to_args())
                .map_err(|error| SchedulerError::invalid(&run.job, unreadable(error)))
        })
        .collect()
    }
}
