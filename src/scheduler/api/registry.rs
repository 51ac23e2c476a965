//! Changing and looking up jobs and triggers.

use super::setup::Scheduler;
use crate::scheduler::model::{
    JobInfo, JobKey, Overview, Query, RunRecord, SchedulerError, Scope, Trigger, TriggerInfo,
    check_name,
};
use crate::scheduler::rules::declare::Put;
use crate::scheduler::spec::JobSpec;
use crate::scheduler::store::backend::Backend;

/// Changing the registry.
impl Scheduler {
    /// Adds a job with its triggers. A key that is taken is an error.
    ///
    /// A job with its own code may already be in a database store, from an earlier start or from
    /// another node. That is no duplicate: it carries on with its next times and its pause.
    pub async fn add_job(&self, job: JobSpec) -> Result<(), SchedulerError> {
        self.check(&job)?;
        match self.engine.durable().filter(|_| job.durable) {
            Some(_) if self.engine.memory.has_job(job.key()) => {
                Err(SchedulerError::DuplicateJob(job.key().clone()))
            }
            Some(durable) => durable.put_job(job.job, Put::Add).await,
            None => self.engine.memory.put_job(job.job, Put::Add).await,
        }
    }

    /// Changes a job's code, data and policies. Runs that have begun finish as they were.
    ///
    /// It keeps its triggers, pause, history and saved data. Triggers that `job` has are added, or
    /// [replaced](Self::replace_trigger); one whose schedule is unchanged keeps its next time.
    ///
    /// A [client](Self::client) cannot replace a job that a program declares with its own code.
    pub async fn replace_job(&self, job: JobSpec) -> Result<(), SchedulerError> {
        self.check(&job)?;
        let (key, memory) = (job.key(), &self.engine.memory);
        let Some(durable) = self.engine.durable() else {
            return memory.put_job(job.job, Put::Replace).await;
        };
        let is_declared = |job: Option<JobInfo>| job.is_some_and(|it| it.handler.is_none());
        let problem = match (job.durable, memory.has_job(key)) {
            // Refused even if that program is down, since its next start would not undo the change.
            (true, false) if self.engine.is_client && is_declared(durable.job(key).await?) => {
                "a program declares it with its own code; change it there, or remove it first"
            }
            (true, false) => return durable.put_job(job.job, Put::Replace).await,
            (true, true) => "it is not durable; remove it and add it anew",
            (false, false) if durable.job(key).await?.is_some() => {
                "it is durable; remove it and add it anew"
            }
            (false, _) => return memory.put_job(job.job, Put::Replace).await,
        };
        Err(SchedulerError::invalid(key, problem))
    }

    /// Removes a job with its triggers, history and waiting runs. Runs that have begun finish.
    pub async fn remove_job(&self, job: impl Into<JobKey>) -> Result<(), SchedulerError> {
        let job = job.into();
        self.engine.store_of(&job).remove_job(&job).await
    }

    /// Stops declaring a job, as if the program had been restarted without it. Runs that have begun
    /// finish, and the job may be added again.
    ///
    /// A job in a database store keeps its triggers, history and waiting runs, and is orphaned
    /// unless another node declares it. A job in memory is removed. An unknown key is ignored.
    pub fn withdraw_job(&self, job: impl Into<JobKey>) {
        let job = job.into();
        self.engine.store_of(&job).withdraw(&job);
    }

    /// Adds a trigger to a job. A name that the job has already is an error.
    pub async fn add_trigger(
        &self,
        job: impl Into<JobKey>,
        trigger: Trigger,
    ) -> Result<(), SchedulerError> {
        self.put_trigger(job.into(), trigger, Put::Add).await
    }

    /// Replaces the job's trigger of the same name, data and time zone included. It keeps its pause,
    /// and starts afresh only if its schedule has changed or is a [`Trigger::after`], which counts
    /// from this call.
    pub async fn replace_trigger(
        &self,
        job: impl Into<JobKey>,
        trigger: Trigger,
    ) -> Result<(), SchedulerError> {
        self.put_trigger(job.into(), trigger, Put::Replace).await
    }

    /// [Replaces](Self::replace_trigger) the job's trigger of the same name, or adds it if there is
    /// none. It is safe to repeat, and to call from several nodes at once.
    pub async fn set_trigger(
        &self,
        job: impl Into<JobKey>,
        trigger: Trigger,
    ) -> Result<(), SchedulerError> {
        self.put_trigger(job.into(), trigger, Put::Either).await
    }

    /// Removes a trigger. Runs that it has started or queued go on.
    pub async fn remove_trigger(
        &self,
        job: impl Into<JobKey>,
        name: &str,
    ) -> Result<(), SchedulerError> {
        let job = job.into();
        self.engine.store_of(&job).remove_trigger(&job, name).await
    }

    /// Keeps triggers from firing and, unless the scope is a single trigger, keeps their jobs'
    /// runs from starting. Runs that have begun go on, and new requests are accepted and wait.
    pub async fn pause(&self, scope: impl Into<Scope>) -> Result<(), SchedulerError> {
        self.set_paused(scope.into(), true).await
    }

    /// Undoes a [`pause`](Self::pause) of the same scope. One-shots that fell in the pause fire
    /// now. Recurring ticks are skipped, unless the job's misfire policy is `RunAll`.
    pub async fn resume(&self, scope: impl Into<Scope>) -> Result<(), SchedulerError> {
        self.set_paused(scope.into(), false).await
    }

    async fn put_trigger(
        &self,
        job: JobKey,
        trigger: Trigger,
        put: Put,
    ) -> Result<(), SchedulerError> {
        let now = self.engine.executor.clock.now();
        trigger
            .check(now)
            .map_err(|problem| SchedulerError::invalid(&job, problem))?;
        self.engine
            .store_of(&job)
            .put_trigger(&job, trigger, put)
            .await
    }

    async fn set_paused(&self, scope: Scope, paused: bool) -> Result<(), SchedulerError> {
        match &scope {
            Scope::Job(job) | Scope::Trigger(job, _) => {
                return self.engine.store_of(job).set_paused(&scope, paused).await;
            }
            Scope::Group(group) if group.contains('/') => {
                return Err(SchedulerError::InvalidSetup(format!(
                    "the group {group:?} has a slash"
                )));
            }
            Scope::Group(group) => {
                check_name("group", group).map_err(SchedulerError::InvalidSetup)?
            }
            Scope::All => {}
        }
        // A database store passes these pauses on to the jobs in memory, on every node.
        let store = self.engine.durable().unwrap_or(&*self.engine.memory);
        store.set_paused(&scope, paused).await
    }

    fn check(&self, job: &JobSpec) -> Result<(), SchedulerError> {
        let executor = &self.engine.executor;
        self.engine.check_clock()?;
        job.check(executor.clock.now())?;
        if job.job.handler.is_some() && self.engine.is_client {
            let problem = "a client runs no code; declare the job on a host, or use \
                           `JobSpec::for_handler`";
            return Err(SchedulerError::invalid(job.key(), problem));
        }
        // A job that names a handler may be meant for other processes, and their throttles.
        if let (Some(name), Some(_)) = (&job.job.definition.settings.throttle, &job.job.handler) {
            let throttle = executor.registrations.throttles.require("throttle", name);
            throttle.map_err(|problem| SchedulerError::invalid(job.key(), problem))?;
        }
        Ok(())
    }
}

/// Looking things up.
impl Scheduler {
    /// One job.
    pub async fn job(&self, job: impl Into<JobKey>) -> Result<Option<JobInfo>, SchedulerError> {
        let job = job.into();
        self.engine.store_of(&job).job(&job).await
    }

    /// Jobs, in order of their keys.
    pub async fn jobs(&self, query: Query) -> Result<Vec<JobInfo>, SchedulerError> {
        let mut jobs = Vec::new();
        for store in self.engine.stores() {
            jobs.extend(store.jobs(&query).await?);
        }
        jobs.sort_by(|a, b| (&a.key, a.durable).cmp(&(&b.key, b.durable)));
        jobs.dedup_by(|hidden, shown| hidden.key == shown.key);
        jobs.truncate(query.max_items());
        Ok(jobs)
    }

    /// One trigger of a job. An unnamed trigger is called `default`.
    pub async fn trigger(
        &self,
        job: impl Into<JobKey>,
        name: &str,
    ) -> Result<Option<TriggerInfo>, SchedulerError> {
        let job = job.into();
        self.engine.store_of(&job).trigger(&job, name).await
    }

    /// A job's triggers, in order of their names.
    pub async fn triggers(
        &self,
        job: impl Into<JobKey>,
        query: Query,
    ) -> Result<Vec<TriggerInfo>, SchedulerError> {
        let job = job.into();
        self.engine.store_of(&job).triggers(&job, &query).await
    }

    /// A job's last attempts, newest first: as many as are [kept](crate::scheduler::Retention::max_history).
    pub async fn history(&self, job: impl Into<JobKey>) -> Result<Vec<RunRecord>, SchedulerError> {
        let job = job.into();
        self.engine.store_of(&job).history(&job).await
    }

    /// Totals, recent activity and the cluster's nodes.
    pub async fn overview(&self) -> Result<Overview, SchedulerError> {
        let mut overview = Overview::default();
        for store in self.engine.stores() {
            overview.add(store.overview().await?);
        }
        Ok(overview)
    }
}
