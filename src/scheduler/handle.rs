//! The scheduler's public face.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::engine::Engine;
use super::error::SchedulerError;
use super::event::Events;
use super::info::{JobInfo, Overview, TriggerInfo};
use super::job::context::JobContext;
use super::job::handler::erase;
use super::job::key::JobKey;
use super::job::spec::JobSpec;
use super::left_behind::bound_wait;
use super::name::check_name;
use super::query::{Query, Scope};
use super::run::id::RunId;
use super::run::record::{FailedRun, RunRecord, RunningRun};
use super::run::request::{RunHandle, RunRequest};
use super::store::backend::{Backend, Put, Stage, Target};
use super::store::choice::Store;
use super::trigger::builder::Trigger;
use crate::host::context::HostContext;
use crate::host::entry::Host;
use crate::throttle::handle::Throttle;

/// A host's jobs, triggers and runs.
///
/// It is cheap to clone, and works before the host runs, while it does, and from inside a job.
/// After the host has stopped, what is in memory can still be looked up.
///
/// ```
/// use hostling::Host;
/// use hostling::scheduler::JobSpec;
///
/// # #[tokio::main] async fn main() -> hostling::Result {
/// let mut host = Host::new();
/// let scheduler = host.scheduler();
/// scheduler.add_job(JobSpec::new("greet", |_| async { Ok(()) })).await?;
/// host.start().await?;
///
/// let run = scheduler.enqueue("greet").await?;
/// assert!(run.outcome().await?.is_success());
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Each change is atomic. If its future is dropped, it has been made whole or not at all.
#[derive(Clone)]
pub struct Scheduler {
    pub(crate) engine: Arc<Engine>,
}

impl Host {
    /// This host's scheduler.
    pub fn scheduler(&self) -> Scheduler {
        self.context().scheduler()
    }

    /// Keeps the scheduler's jobs in `store`. Call it before any job is added.
    pub fn store(&mut self, store: Store) -> Result<&mut Self, SchedulerError> {
        self.scheduler().engine.use_store(store)?;
        Ok(self)
    }
}

impl HostContext {
    /// The host's scheduler.
    pub fn scheduler(&self) -> Scheduler {
        Scheduler {
            engine: Engine::of(self),
        }
    }
}

/// Setting up.
impl Scheduler {
    /// A handle to a database store for a process that runs no jobs. It enqueues and manages, and
    /// is not a node of the cluster. It refuses to add or replace a job that has its own code.
    pub fn client(store: Store) -> Result<Self, SchedulerError> {
        if !store.is_durable() {
            let problem = "a memory store can be reached only by the process that runs it";
            return Err(SchedulerError::InvalidSetup(problem.into()));
        }
        let engine = Engine::new(&Host::new().context());
        engine.use_store(store)?;
        engine.is_client.store(true, Ordering::Relaxed);
        engine.memory.abandon();
        // No host will start here, so delays count from when triggers are added.
        engine
            .stores()
            .for_each(|store| store.advance(Stage::Armed));
        Ok(Self { engine })
    }

    /// Names code for jobs made with [`JobSpec::for_handler`]. Do it before adding those.
    pub fn register_handler<F, Fut>(
        &self,
        name: impl Into<String>,
        handler: F,
    ) -> Result<(), SchedulerError>
    where
        F: Fn(JobContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        self.engine
            .runner()
            .toolkit
            .handlers
            .add("handler", name.into(), erase(handler))
    }

    /// Names a throttle for jobs to share through [`JobSpec::throttle`]. Do it before adding those.
    pub fn register_throttle(
        &self,
        name: impl Into<String>,
        throttle: Throttle,
    ) -> Result<(), SchedulerError> {
        self.engine
            .runner()
            .toolkit
            .throttles
            .add("throttle", name.into(), throttle)
    }

    /// The registered throttles, by name.
    pub fn throttles(&self) -> BTreeMap<String, Throttle> {
        self.engine.runner().toolkit.throttles.all()
    }

    /// The most runs that may go at once in this process. Others wait, by priority. A new limit
    /// interrupts nothing. `None` goes back to the default, where only a database store has a bound.
    pub fn max_concurrency(&self, limit: impl Into<Option<u32>>) -> Result<(), SchedulerError> {
        let limit = limit.into();
        if limit == Some(0) {
            let problem = "a concurrency limit of 0 would run nothing; pause the scheduler instead";
            return Err(SchedulerError::InvalidSetup(problem.into()));
        }
        self.engine.runner().set_limit(limit);
        Ok(())
    }

    /// Adds a hook that is asked just before each attempt. If any says `true`, the run ends as
    /// [`Vetoed`](super::Outcome::Vetoed). It should be quick, and must not block.
    pub fn veto(&self, hook: impl Fn(&JobContext) -> bool + Send + Sync + 'static) {
        self.engine.runner().toolkit.add_veto(Arc::new(hook));
    }

    /// Listens to what happens in this process from now on.
    pub fn events(&self) -> Events {
        self.engine.runner().reporter.listeners.subscribe()
    }
}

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
            Some(durable) => durable.put_job(job, Put::Add).await,
            None => self.engine.memory.put_job(job, Put::Add).await,
        }
    }

    /// Changes a job's code, data and policies. Runs that have begun finish as they were.
    ///
    /// It keeps its triggers, pause, history and saved data. Triggers that `job` has are added, or
    /// [replaced](Self::replace_trigger); one whose schedule is unchanged keeps its next time.
    pub async fn replace_job(&self, job: JobSpec) -> Result<(), SchedulerError> {
        self.check(&job)?;
        let (key, memory) = (job.key(), &self.engine.memory);
        let Some(durable) = self.engine.durable() else {
            return memory.put_job(job, Put::Replace).await;
        };
        let problem = match (job.durable, memory.has_job(key)) {
            (true, false) => return durable.put_job(job, Put::Replace).await,
            (true, true) => "it is not durable; remove it and add it anew",
            (false, false) if durable.job(key).await?.is_some() => {
                "it is durable; remove it and add it anew"
            }
            (false, _) => return memory.put_job(job, Put::Replace).await,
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
        let job = job.into();
        let mut put = Put::Replace;
        // Another caller may add or remove it between two tries.
        loop {
            put = match self.put_trigger(job.clone(), trigger.clone(), put).await {
                Err(SchedulerError::UnknownTrigger(..)) => Put::Add,
                Err(SchedulerError::DuplicateTrigger(..)) => Put::Replace,
                result => return result,
            };
        }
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

    /// Keeps triggers from firing. Runs that exist go on, and so do new requests.
    pub async fn pause(&self, scope: impl Into<Scope>) -> Result<(), SchedulerError> {
        self.set_paused(scope.into(), true).await
    }

    /// Undoes a [`pause`](Self::pause) of the same scope. Ticks that were missed meanwhile follow
    /// the job's misfire policy.
    pub async fn resume(&self, scope: impl Into<Scope>) -> Result<(), SchedulerError> {
        self.set_paused(scope.into(), false).await
    }

    async fn put_trigger(
        &self,
        job: JobKey,
        trigger: Trigger,
        put: Put,
    ) -> Result<(), SchedulerError> {
        let now = self.engine.runner().clock.now();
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
        // The database first, since only it can fail.
        if let Some(durable) = self.engine.durable() {
            durable.set_paused(&scope, paused).await?;
            _ = self.engine.memory.set_paused(&scope, paused).await;
            return Ok(());
        }
        self.engine.memory.set_paused(&scope, paused).await
    }

    fn check(&self, job: &JobSpec) -> Result<(), SchedulerError> {
        let runner = self.engine.runner();
        self.engine.check_clock()?;
        job.check(runner.clock.now())?;
        if job.handler.is_some() && self.engine.is_client.load(Ordering::Relaxed) {
            let problem = "a client runs no code; declare the job on a host, or use \
                           `JobSpec::for_handler`";
            return Err(SchedulerError::invalid(job.key(), problem));
        }
        // A job that names a handler may be meant for other processes, and their throttles.
        if let (Some(name), Some(_)) = (&job.definition.settings.throttle, &job.handler) {
            let throttle = runner.toolkit.throttles.require("throttle", name);
            throttle.map_err(|problem| SchedulerError::invalid(job.key(), problem))?;
        }
        Ok(())
    }
}

/// Runs.
impl Scheduler {
    /// Triggers a job now, or once the host has started. The run is never skipped.
    ///
    /// Once shutdown has begun, a job in memory is refused, since its run would be lost.
    pub async fn enqueue(
        &self,
        request: impl Into<RunRequest>,
    ) -> Result<RunHandle, SchedulerError> {
        Ok(self.enqueue_many([request]).await?.remove(0))
    }

    /// Enqueues all the requests or none, and gives their handles in order. Their jobs must be all
    /// in the database store or all in memory.
    pub async fn enqueue_many(
        &self,
        requests: impl IntoIterator<Item: Into<RunRequest>>,
    ) -> Result<Vec<RunHandle>, SchedulerError> {
        let requests: Vec<RunRequest> = requests.into_iter().map(Into::into).collect();
        let Some(store) = self.store_for(&requests)? else {
            return Ok(Vec::new());
        };
        let mut handles = store.enqueue(requests).await?;
        for handle in &mut handles {
            bound_wait(handle, self.engine.runner(), &self.engine.drained);
        }
        Ok(handles)
    }

    /// Enqueues as part of a transaction of your own on the store's database, and gives the runs'
    /// ids in order. They exist if and when it commits. A plain connection will do, if it is inside
    /// a transaction. [`SchedulerError::sqlstate`] tells whether to try the transaction again.
    ///
    /// ```
    /// use hostling::{scheduler::Scheduler, sqlx};
    ///
    /// async fn order(pool: &sqlx::PgPool, jobs: &Scheduler) -> hostling::Result {
    ///     let mut tx = pool.begin().await?;
    ///     sqlx::query("INSERT INTO orders DEFAULT VALUES").execute(&mut *tx).await?;
    ///     jobs.enqueue_in(&mut tx, ["confirm-order"]).await?;
    ///     Ok(tx.commit().await?)
    /// }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped or the database fails, roll the transaction back.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub async fn enqueue_in(
        &self,
        transaction: &mut impl super::store::transaction::StoreTransaction,
        requests: impl IntoIterator<Item: Into<RunRequest>>,
    ) -> Result<Vec<RunId>, SchedulerError> {
        let requests: Vec<RunRequest> = requests.into_iter().map(Into::into).collect();
        match self.store_for(&requests)? {
            Some(store) => store.enqueue_in(transaction.link(), &requests).await,
            None => Ok(Vec::new()),
        }
    }

    /// Checks the requests, and gives the one store of their jobs if there are any.
    fn store_for(&self, requests: &[RunRequest]) -> Result<Option<&dyn Backend>, SchedulerError> {
        let Some(first) = requests.first() else {
            return Ok(None);
        };
        let store = self.engine.store_of(&first.job);
        for request in requests {
            request.check()?;
            if request.job != first.job
                && !std::ptr::addr_eq(store, self.engine.store_of(&request.job))
            {
                let problem = format!("it is not in the same store as job {:?}", first.job);
                return Err(SchedulerError::invalid(&request.job, problem));
            }
        }
        Ok(Some(store))
    }

    /// Fires the tokens of the job's runs that are going, and counts them. They are not retried.
    pub async fn interrupt_job(&self, job: impl Into<JobKey>) -> Result<usize, SchedulerError> {
        let job = job.into();
        self.engine.store_of(&job).interrupt(Target::Job(job)).await
    }

    /// Fires the token of one run, and says whether it was going.
    pub async fn interrupt_run(&self, run: RunId) -> Result<bool, SchedulerError> {
        Ok(self
            .engine
            .store_of_run(run)
            .interrupt(Target::Run(run))
            .await?
            > 0)
    }

    /// Queues a [failed run](Self::failed_runs) again, with all its retries.
    pub async fn retry_failed(&self, run: RunId) -> Result<RunHandle, SchedulerError> {
        let mut handle = self.engine.store_of_run(run).retry(run).await?;
        bound_wait(&mut handle, self.engine.runner(), &self.engine.drained);
        Ok(handle)
    }

    /// Takes a run off the list of [failed runs](Self::failed_runs).
    pub async fn discard_failed(&self, run: RunId) -> Result<(), SchedulerError> {
        self.engine.store_of_run(run).discard(run).await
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

    /// A job's last attempts, newest first: at most 100.
    pub async fn history(&self, job: impl Into<JobKey>) -> Result<Vec<RunRecord>, SchedulerError> {
        let job = job.into();
        self.engine.store_of(&job).history(&job).await
    }

    /// Runs that are going, here and on other nodes, lowest id first.
    pub async fn running_runs(&self, query: Query) -> Result<Vec<RunningRun>, SchedulerError> {
        let after = query.after_run()?;
        let here = self.engine.runner().admitted(|_| true);
        let mut runs: Vec<_> = here.iter().filter_map(|run| run.as_running()).collect();
        for store in self.engine.stores() {
            runs.extend(store.running_elsewhere().await?);
        }
        runs.retain(|run| Some(run.id) > after && query.finds_job(&run.job));
        runs.sort_by_key(|run| run.id);
        runs.truncate(query.max_items());
        Ok(runs)
    }

    /// Runs that failed and have no retries left, highest id first.
    pub async fn failed_runs(&self, query: Query) -> Result<Vec<FailedRun>, SchedulerError> {
        let before = query.after_run()?;
        let mut runs = Vec::new();
        for store in self.engine.stores() {
            runs.extend(store.failed_runs(&query, before).await?);
        }
        runs.sort_by_key(|run| std::cmp::Reverse(run.last_attempt.id));
        runs.truncate(query.max_items());
        Ok(runs)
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

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").finish_non_exhaustive()
    }
}
