//! The stores and the runner of one scheduler, and how they start and stop with the host.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::error::{Result, SchedulerError};
use super::job::key::JobKey;
use super::run::id::RunId;
use super::run::live::{Flag, Run, StopReason};
use super::runner::pool::Runner;
use super::store::backend::{Backend, Stage};
use super::store::choice::Store;
use super::store::memory::shell::MemoryStore;
use crate::host::context::HostContext;
use crate::host::error::Cancelled;
use crate::host::service::HostedService;

/// How long an aborted run has to be dropped. One that blocks its thread is not awaited further.
const ABORT_WAIT: Duration = Duration::from_millis(100);

pub(crate) struct Engine {
    pub(crate) memory: MemoryStore,
    /// Settled by the choice of a store, or else by the first thing that depends on there being
    /// none.
    durable: OnceLock<Option<Arc<dyn Backend>>>,
    /// Whether it belongs to no host, and so runs nothing.
    pub(crate) is_client: AtomicBool,
    context: HostContext,
    stage: Mutex<Stage>,
    drain_deadline: OnceLock<Instant>,
    /// When, at shutdown, the runs that have no service of their own were over.
    pub(crate) drained: Arc<SetOnce<Instant>>,
}

impl Engine {
    pub(crate) fn new(context: &HostContext) -> Arc<Self> {
        Arc::new(Self {
            memory: MemoryStore::new(context.clock(), context.lifetime()),
            durable: OnceLock::new(),
            is_client: AtomicBool::new(false),
            context: context.clone(),
            stage: Mutex::default(),
            drain_deadline: OnceLock::new(),
            drained: Arc::default(),
        })
    }

    /// The host's one engine.
    pub(crate) fn of(context: &HostContext) -> Arc<Self> {
        context.foundation(|context| {
            let engine = Self::new(context);
            (
                engine.clone(),
                EngineService {
                    engine,
                    follower: None,
                },
            )
        })
    }

    pub(crate) fn runner(&self) -> &Arc<Runner> {
        &self.memory.runner
    }

    pub(crate) fn use_store(&self, store: Store) -> Result {
        let mut store = Some(store);
        self.durable
            .get_or_init(|| store.take()?.into_backend(self.runner(), &self.context));
        let problem = "choose the store once, before any job is added and before the host starts";
        store.map_or(Ok(()), |_| {
            Err(SchedulerError::InvalidSetup(problem.into()))
        })
    }

    pub(crate) fn durable(&self) -> Option<&dyn Backend> {
        self.durable.get_or_init(|| None).as_deref()
    }

    /// A database keeps its own time, so stored triggers would ignore a simulated clock.
    pub(crate) fn check_clock(&self) -> Result {
        if self.runner().clock.is_simulated() && self.durable().is_some() {
            let problem = "a database store cannot follow a simulated clock; test on the memory \
                           store, or in real time";
            return Err(SchedulerError::InvalidSetup(problem.into()));
        }
        Ok(())
    }

    /// The database store if there is one, and then memory.
    pub(crate) fn stores(&self) -> impl Iterator<Item = &dyn Backend> {
        let durable = self.durable.get().and_then(Option::as_deref);
        durable.into_iter().chain([&self.memory as &dyn Backend])
    }

    /// A job of this process hides a stored one of the same key.
    pub(crate) fn store_of(&self, job: &JobKey) -> &dyn Backend {
        match self.durable.get() {
            Some(Some(durable)) if !self.memory.has_job(job) => &**durable,
            _ => &self.memory,
        }
    }

    pub(crate) fn store_of_run(&self, run: RunId) -> &dyn Backend {
        match self.durable.get() {
            Some(Some(durable)) if !run.is_in_memory() => &**durable,
            _ => &self.memory,
        }
    }

    /// Stops a job that has a service, and waits for its runs until `time_is_up`. Says whether any
    /// had to be cut off.
    pub(crate) async fn retire(&self, job: &JobKey, time_is_up: &CancellationToken) -> bool {
        match self.durable() {
            Some(durable) if !self.memory.has_job(job) => durable.withdraw(job),
            _ => self.memory.orphan(job),
        }
        let runs = self.runner().admitted(|run| run.job().key == *job);
        let deadline = self.runner().lifetime.stop_deadline();
        runs.iter()
            .for_each(|run| run.ask_to_stop(StopReason::Shutdown, deadline));
        !self.drain(runs, time_is_up.cancelled()).await.is_empty()
    }

    fn advance(&self, stage: Stage) {
        let mut reached = self.stage.lock();
        if *reached < stage {
            *reached = stage;
            self.stores().for_each(|store| store.advance(stage));
        }
    }

    /// Asks every run to stop, and gives the deadline for those that have no service of their own.
    fn begin_stopping(&self) -> Instant {
        *self.drain_deadline.get_or_init(|| {
            let lifetime = &self.runner().lifetime;
            let (deadline, drained_by) = (lifetime.stop_deadline(), lifetime.drain_deadline());
            self.advance(Stage::Stopping);
            self.runner().return_waiting();
            for run in self.runner().admitted(|_| true) {
                let deadline = if run.job().has_service {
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
        mut runs: Vec<Arc<Run>>,
        time_is_up: impl Future<Output = ()>,
    ) -> Vec<Arc<Run>> {
        tokio::select! {
            biased;
            () = self.runner().wait_for(&mut runs) => {}
            () = time_is_up => {}
        }
        runs.retain(|run| !run.is(Flag::Ended));
        let late = runs
            .iter()
            .filter(|run| run.is(Flag::Started))
            .cloned()
            .collect();
        if !runs.is_empty() {
            runs.iter().for_each(|run| run.abort());
            _ = tokio::time::timeout(ABORT_WAIT, self.runner().wait_for(&mut runs)).await;
        }
        late
    }

    pub(crate) fn abandon(&self) {
        let runner = self.runner();
        runner.return_waiting();
        runner.admitted(|_| true).iter().for_each(|run| run.abort());
        self.stores().for_each(Backend::abandon);
        _ = self.drained.set(Instant::now());
        runner.toolkit.clear();
        runner.reporter.listeners.close();
    }
}

struct EngineService {
    engine: Arc<Engine>,
    /// Follows the host's lifetime, whose changes come between the hooks.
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
        let runtime = engine.runner().runtime().clone();
        if let Some(durable) = engine.durable() {
            token
                .run_until_cancelled(durable.start())
                .await
                .ok_or(Cancelled)??;
        }
        engine.memory.start().await?;
        self.follower = Some(AbortOnDropHandle::new(runtime.spawn(async move {
            let lifetime = &engine.runner().lifetime;
            if lifetime.started().await {
                engine.advance(Stage::Armed);
                engine.advance(Stage::Open);
            }
            lifetime.stopping().await;
            engine.begin_stopping();
        })));
        Ok(())
    }

    async fn started(&mut self, _: CancellationToken) -> anyhow::Result<()> {
        self.engine.advance(Stage::Armed);
        Ok(())
    }

    async fn stopping(&mut self, token: CancellationToken) -> anyhow::Result<()> {
        let deadline = self.engine.begin_stopping();
        let runs = self.engine.runner().admitted(|run| !run.job().has_service);
        let time_is_up = async { _ = tokio::time::timeout_at(deadline, token.cancelled()).await };
        let late = self.engine.drain(runs, time_is_up).await;
        _ = self.engine.drained.set(Instant::now());
        let mut jobs: Vec<_> = late.iter().map(|run| &run.job().key).collect();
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
            .drain(self.engine.runner().admitted(|_| true), async {})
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
