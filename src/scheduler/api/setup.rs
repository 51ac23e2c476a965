//! The scheduler's handle, and setting it up.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::host::context::HostContext;
use crate::host::entry::Host;
use crate::scheduler::engine::Engine;
use crate::scheduler::executor::context::{JobContext, erase};
use crate::scheduler::executor::event::Events;
use crate::scheduler::executor::lending::Parent;
use crate::scheduler::executor::middleware::Next;
use crate::scheduler::job::JobFn;
use crate::scheduler::model::{Retention, RunRequest, SchedulerError};
use crate::scheduler::rules::limits::ProcessLimit;
use crate::scheduler::store::choice::Store;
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
#[doc(alias("job queue", "task queue", "SchedulerRegistry"))]
pub struct Scheduler {
    pub(crate) engine: Arc<Engine>,
    /// The attempt whose `JobContext` gave this handle, if any.
    pub(super) parent: Option<Parent>,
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
            parent: None,
        }
    }
}

impl JobContext {
    /// The scheduler that runs it, for enqueueing further runs.
    ///
    /// While the attempt lasts, a task that awaits a run through this scheduler, or through a handle
    /// that the job got, lends out the attempt's slot. Under [`Scheduler::max_concurrency`] it does
    /// not, since the job may still be working: with that limit, await runs in the job's own task.
    pub fn scheduler(&self) -> Scheduler {
        let engine = Arc::clone(&*self.owner).downcast::<Engine>();
        let engine = engine.expect("only an engine makes an executor");
        let parent = (self.slot).map(|slot| Parent::new(&engine.executor, &self.attempt, slot));
        Scheduler { engine, parent }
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
        let engine = Engine::for_client(&Host::new().context(), store)?;
        Ok(Self {
            engine,
            parent: None,
        })
    }

    /// Names code for jobs made with [`JobSpec::for_handler`](crate::scheduler::JobSpec::for_handler). Do it before adding those.
    pub fn register_handler<F, Fut>(
        &self,
        name: impl Into<String>,
        handler: F,
    ) -> Result<(), SchedulerError>
    where
        F: JobFn<Fut> + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        self.engine
            .executor
            .registrations
            .handlers
            .add("handler", name.into(), erase(handler))
    }

    /// Names a throttle for jobs to share through [`JobSpec::throttle`](crate::scheduler::JobSpec::throttle). Do it before adding those.
    pub fn register_throttle(
        &self,
        name: impl Into<String>,
        throttle: Throttle,
    ) -> Result<(), SchedulerError> {
        self.engine
            .executor
            .registrations
            .throttles
            .add("throttle", name.into(), throttle)
    }

    /// The registered throttles, by name.
    pub fn throttles(&self) -> BTreeMap<String, Throttle> {
        self.engine.executor.registrations.throttles.all()
    }

    /// The most runs that may run at once in this process. Others wait, by priority. A new limit
    /// interrupts nothing.
    ///
    /// `None` is the default: 512 requested or stored runs, and any number of ticks in memory. Of the
    /// 512, one job gets at most half of the slots that other jobs are not using.
    pub fn max_concurrency(&self, limit: impl Into<Option<u32>>) -> Result<(), SchedulerError> {
        let limit = limit.into();
        if limit == Some(0) {
            let problem = "a concurrency limit of 0 would run nothing; pause the scheduler instead";
            return Err(SchedulerError::InvalidSetup(problem.into()));
        }
        self.engine.executor.set_limit(ProcessLimit(limit));
        Ok(())
    }

    /// Sets how much is kept of finished runs. Each node prunes a database by its own setting, so
    /// give them all the same.
    pub fn retention(&self, retention: Retention) {
        self.engine.set_retention(retention);
    }

    /// Adds a hook that is asked just before each attempt. If any says `true`, the run ends as
    /// [`Vetoed`](crate::scheduler::Outcome::Vetoed). It should be quick, and must not block.
    pub fn veto(&self, hook: impl Fn(&JobContext) -> bool + Send + Sync + 'static) {
        self.engine
            .executor
            .registrations
            .vetoes
            .add(Arc::new(hook));
    }

    /// Adds middleware around every attempt in this process. The first that is added is outermost.
    ///
    /// [`Next::run`] gives the job's result, with a panic, a timeout or an interrupt as an
    /// [`AttemptError`](crate::scheduler::AttemptError). What the middleware returns stands for the
    /// job's result, though it cannot undo a timeout or an interrupt. After either, the middleware has
    /// the job's grace period plus one second to return.
    ///
    /// ```
    /// # let scheduler = hostling::Host::new().scheduler();
    /// scheduler.wrap(|ctx, next| async move {
    ///     let result = next.run(ctx.clone()).await;
    ///     if let (Err(error), true) = (&result, ctx.is_last_attempt()) {
    ///         eprintln!("run {} of {}: {error:#}", ctx.run_id(), ctx.job());
    ///     }
    ///     result
    /// });
    /// ```
    pub fn wrap<F, Fut>(&self, middleware: F)
    where
        F: Fn(JobContext, Next) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let all = &self.engine.executor.registrations.middleware;
        all.add(Arc::new(move |context, next| {
            Box::pin(middleware(context, next))
        }));
    }

    /// Adds a hook that every request of this process goes through, in the task that enqueues it.
    /// It is the place to set [meta](RunRequest::meta).
    pub fn on_enqueue(&self, hook: impl Fn(RunRequest) -> RunRequest + Send + Sync + 'static) {
        self.engine
            .executor
            .registrations
            .on_enqueue
            .add(Arc::new(hook));
    }

    /// Listens to what happens in this process from now on.
    pub fn events(&self) -> Events {
        self.engine.executor.reporter.listeners.subscribe()
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").finish_non_exhaustive()
    }
}
