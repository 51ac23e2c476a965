//! The stores and the executor of one scheduler, and how they start and stop with the host.

use std::sync::{Arc, Once, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::executor::attempt::{Attempt, AttemptPhase};
use super::executor::shared::Executor;
use super::model::{JobKey, Result, Retention, RunId, SchedulerError, StopReason};
use super::name_clashes;
use super::store::backend::{Backend, HostStage};
use super::store::choice::Store;
use super::store::memory::store::MemoryStore;
use super::store::opener::BackendContext;
use crate::clock::alarm::or_never;
use crate::host::context::HostContext;
use crate::host::error::Cancelled;
use crate::host::service::HostedService;

/// How long to wait for an aborted run to be dropped. A run that blocks its thread is then left.
const ABORT_WAIT: Duration = Duration::from_millis(100);

pub(crate) struct Engine {
    pub(crate) executor: Arc<Executor>,
    pub(crate) memory: Arc<MemoryStore>,
    /// The database store, if any. Set when a store is chosen, or else to `None` by the first call that
    /// depends on there being no database.
    durable: OnceLock<Option<Arc<dyn Backend>>>,
    /// Whether it belongs to no host, and so runs nothing.
    pub(crate) is_client: bool,
    retention: Mutex<Retention>,
    context: HostContext,
    stage: Mutex<HostStage>,
    drain_deadline: OnceLock<Instant>,
    /// When shutdown finished draining the runs that have no service of their own.
    pub(crate) drained: SetOnce<Instant>,
    /// For the warning that a run is awaited before the host has started.
    pub(crate) early_wait: Once,
}

impl Engine {
    fn new(context: &HostContext, is_client: bool) -> Arc<Self> {
        Arc::new_cyclic(|me: &Weak<Self>| {
            let executor = Executor::new(context.clock(), context.lifetime(), me.clone());
            Self {
                memory: MemoryStore::new(&executor),
                executor,
                durable: OnceLock::new(),
                is_client,
                retention: Mutex::default(),
                context: context.clone(),
                stage: Mutex::default(),
                drain_deadline: OnceLock::new(),
                drained: SetOnce::new(),
                early_wait: Once::new(),
            }
        })
    }

    pub(crate) fn for_client(context: &HostContext, store: Store) -> Result<Arc<Self>> {
        let engine = Self::new(context, true);
        engine.use_store(store)?;
        engine.memory.abandon();
        // No host will start here, so delays count from when triggers are added.
        engine.advance(HostStage::Armed);
        Ok(engine)
    }

    /// The host's one engine.
    pub(crate) fn of(context: &HostContext) -> Arc<Self> {
        context.system_service(|context| {
            let engine = Self::new(context, false);
            (
                engine.clone(),
                EngineService {
                    engine,
                    follower: None,
                },
            )
        })
    }

    pub(crate) fn use_store(&self, store: Store) -> Result {
        let (mut store, memory) = (Some(store), self.memory.clone());
        self.durable.get_or_init(|| {
            let durable = store.take()?.into_backend(BackendContext {
                executor: self.executor.clone(),
                health: self.context.health(),
                mirror: Box::new(move |all, groups| memory.mirror_pauses(all, groups)),
                is_client: self.is_client,
            })?;
            durable.set_retention(*self.retention.lock());
            Some(durable)
        });
        let problem = "choose the store once, before any job is added and before the host starts";
        store.map_or(Ok(()), |_| {
            Err(SchedulerError::InvalidSetup(problem.into()))
        })
    }

    pub(crate) fn set_retention(&self, retention: Retention) {
        *self.retention.lock() = retention;
        (self.stores()).for_each(|store| store.set_retention(retention));
    }

    pub(crate) fn durable(&self) -> Option<&dyn Backend> {
        self.durable.get_or_init(|| None).as_deref()
    }

    /// A database keeps its own time, so stored triggers would ignore a simulated clock.
    pub(crate) fn check_clock(&self) -> Result {
        if self.executor.clock.is_simulated() && self.durable().is_some() {
            let problem = "a database store cannot follow a simulated clock; test on the memory \
                           store, or in real time";
            return Err(SchedulerError::InvalidSetup(problem.into()));
        }
        Ok(())
    }

    /// The database store if there is one, and then memory.
    pub(crate) fn stores(&self) -> impl DoubleEndedIterator<Item = &dyn Backend> {
        let durable = self.durable.get().and_then(Option::as_deref);
        durable.into_iter().chain([&*self.memory as &dyn Backend])
    }

    /// A job of this process hides a stored one of the same key.
    pub(crate) fn store_of(&self, job: &JobKey) -> &dyn Backend {
        match self.durable.get() {
            Some(Some(durable)) if !self.memory.has_job(job) => &**durable,
            _ => &*self.memory,
        }
    }

    pub(crate) fn store_of_run(&self, run: RunId) -> &dyn Backend {
        match self.durable.get() {
            Some(Some(durable)) if !run.is_in_memory() => &**durable,
            _ => &*self.memory,
        }
    }

    /// The attempts in this process that are not settled, and that `wanted` picks.
    pub(crate) fn attempts(&self, wanted: impl Fn(&Attempt) -> bool) -> Vec<Arc<Attempt>> {
        let all = self.stores().flat_map(Backend::attempts);
        all.filter(|attempt| wanted(attempt)).collect()
    }

    /// Stops a job that has a service, and waits for its runs until `time_is_up`. Says whether any
    /// had to be cut off.
    pub(crate) async fn retire(&self, job: &JobKey, time_is_up: &CancellationToken) -> bool {
        match self.durable() {
            Some(durable) if !self.memory.has_job(job) => durable.withdraw(job),
            _ => self.memory.orphan(job),
        }
        let runs = self.attempts(|run| run.job.key == *job);
        let deadline = self.executor.lifetime.stop_deadline();
        runs.iter()
            .for_each(|run| run.ask_to_stop(StopReason::Shutdown, deadline));
        !self.drain(runs, time_is_up.cancelled()).await.is_empty()
    }

    fn advance(&self, stage: HostStage) {
        let mut reached = self.stage.lock();
        if *reached < stage {
            *reached = stage;
            self.stores().for_each(|store| store.advance(stage));
        }
    }

    /// Asks every run to stop, and gives the deadline for those that have no service of their own.
    fn begin_stopping(&self) -> Instant {
        *self.drain_deadline.get_or_init(|| {
            let lifetime = &self.executor.lifetime;
            let (deadline, drained_by) = (lifetime.stop_deadline(), lifetime.drain_deadline());
            self.advance(HostStage::Stopping);
            for run in self.attempts(|_| true) {
                let deadline = if run.job.has_service {
                    deadline
                } else {
                    drained_by
                };
                run.ask_to_stop(StopReason::Shutdown, deadline);
            }
            drained_by
        })
    }

    /// Waits for the runs, and aborts and returns those that outlast `time_is_up`.
    async fn drain(
        &self,
        mut runs: Vec<Arc<Attempt>>,
        time_is_up: impl Future<Output = ()>,
    ) -> Vec<Arc<Attempt>> {
        tokio::select! {
            biased;
            () = self.executor.wait_for(&mut runs) => {}
            () = time_is_up => {}
        }
        runs.retain(|run| !run.has(AttemptPhase::Ended));
        let late = runs
            .iter()
            .filter(|run| run.has(AttemptPhase::Begun))
            .cloned()
            .collect();
        if !runs.is_empty() {
            runs.iter().for_each(|run| run.abort());
            _ = tokio::time::timeout(ABORT_WAIT, self.executor.wait_for(&mut runs)).await;
        }
        late
    }

    pub(crate) fn abandon(&self) {
        self.stores().for_each(Backend::abandon);
        self.attempts(|_| true).iter().for_each(|it| it.abort());
        _ = self.drained.set(Instant::now());
        self.executor.close();
    }
}

struct EngineService {
    engine: Arc<Engine>,
    /// A task that watches the host's lifetime, since that changes between this service's hooks.
    follower: Option<AbortOnDropHandle<()>>,
}

#[async_trait]
impl HostedService for EngineService {
    fn name(&self) -> String {
        "scheduler".into()
    }

    async fn start(&mut self, token: CancellationToken) -> anyhow::Result<()> {
        let engine = self.engine.clone();
        engine.check_clock()?;
        let runtime = engine.executor.runtime().clone();
        if let Some(durable) = engine.durable() {
            token
                .run_until_cancelled(durable.start())
                .await
                .ok_or(Cancelled)??;
        }
        engine.memory.start().await?;
        self.follower = Some(AbortOnDropHandle::new(runtime.spawn(async move {
            let lifetime = &engine.executor.lifetime;
            if lifetime.started().await {
                engine.advance(HostStage::Armed);
                engine.advance(HostStage::Open);
            }
            let clashes = engine
                .durable()
                .map(|it| name_clashes::report(&engine.memory, it));
            tokio::select! {
                () = lifetime.stopping() => {}
                () = or_never(clashes) => {}
            }
            engine.begin_stopping();
        })));
        Ok(())
    }

    async fn started(&mut self, _: CancellationToken) -> anyhow::Result<()> {
        self.engine.advance(HostStage::Armed);
        Ok(())
    }

    async fn stopping(&mut self, token: CancellationToken) -> anyhow::Result<()> {
        let deadline = self.engine.begin_stopping();
        let runs = self.engine.attempts(|run| !run.job.has_service);
        let time_is_up = async { _ = tokio::time::timeout_at(deadline, token.cancelled()).await };
        let late = self.engine.drain(runs, time_is_up).await;
        _ = self.engine.drained.set(Instant::now());
        let mut jobs: Vec<_> = late.iter().map(|run| &run.job.key).collect();
        jobs.sort();
        jobs.dedup();
        jobs.truncate(20);
        anyhow::ensure!(
            late.is_empty(),
            "cut off {} run(s) of {jobs:?} at the deadline",
            late.len()
        );
        Ok(())
    }

    async fn stop(&mut self, _: CancellationToken) -> anyhow::Result<()> {
        // Runs are left only if their service was itself aborted.
        self.engine
            .drain(self.engine.attempts(|_| true), async {})
            .await;
        let closed = match self.engine.durable() {
            Some(durable) => durable.close().await,
            None => Ok(()),
        };
        self.engine.abandon();
        Ok(closed?)
    }
}

impl Drop for EngineService {
    fn drop(&mut self) {
        self.engine.abandon();
    }
}
