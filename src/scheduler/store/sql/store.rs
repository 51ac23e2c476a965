//! The `Backend` that the engine calls for a database, and the start and stop of its background tasks.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::calls::combine::Enqueues;
use super::calls::{
    commands, declarations, enqueue, gates, job_listing, live_nodes, overview, partition_listing,
    registry, run_listing, run_search, sets, waiters,
};
use super::local::shared::SharedStore;
use super::local::signals::WakeReason;
use super::local::values::Unwritten;
use super::node::heartbeat::{self, Membership};
use super::node::worker::NodeWorker;
use super::node::{listener, prune};
use super::tables::{outcome, value};
use crate::host::health::Health;
use crate::host::health_check::CheckOutcome;
use crate::scheduler::executor::attempt::Attempt;
use crate::scheduler::executor::gate::{GateAnswer, GateLimits, GatePermit};
use crate::scheduler::model::{
    FailureGroup, JobInfo, JobKey, Outcome, Overview, PartitionInfo, Query, Result, Retention,
    RunId, RunInfo, RunRecord, RunRequest, RunState, SchedulerError, Scope, Trigger, TriggerInfo,
    ValueKey, Values,
};
use crate::scheduler::rules::command::Command;
use crate::scheduler::rules::deadlock::Waiter;
use crate::scheduler::rules::declare::Put;
use crate::scheduler::store::backend::{
    Backend, CommandResult, Detail, HostStage, NewJob, Receipt,
};
use crate::scheduler::store::db::connection::{Connection, Connector};
use crate::scheduler::store::db::database::Database;
use crate::scheduler::store::db::error::failure;
use crate::scheduler::store::opener::{BackendContext, Opener};
use crate::scheduler::store::settings::Settings;

/// How long shutdown waits for a database that does not answer.
const CLOSE_WAIT: Duration = Duration::from_secs(5);
const READ_AGAIN: Duration = Duration::from_millis(250);

struct SqlStore {
    shared: Arc<SharedStore>,
    enqueues: Enqueues,
    health: Health,
    tasks: Mutex<Option<NodeTasks>>,
}

struct NodeTasks {
    membership: Membership,
    helpers: [AbortOnDropHandle<()>; 2],
    worker: AbortOnDropHandle<Result>,
    closing: CancellationToken,
}

#[async_trait]
impl<S: Connector + 'static> Opener for S {
    fn open(self: Arc<Self>, settings: Settings, around: BackendContext) -> Arc<dyn Backend> {
        Arc::new(SqlStore {
            shared: Arc::new(SharedStore::new(
                self,
                settings,
                around.executor,
                around.mirror,
            )),
            enqueues: Enqueues::default(),
            health: around.health,
            tasks: Mutex::default(),
        })
    }

    async fn migrate(self: Arc<Self>, settings: Settings) -> Result {
        Database::new(self, settings).open().await.map(drop)
    }
}

impl SqlStore {
    /// The shared state, once the database has every declaration made so far.
    async fn current(&self) -> Result<&SharedStore> {
        declarations::flush(&self.shared, &self.shared.pool).await?;
        Ok(&self.shared)
    }

    /// Runs a change in its own task, so that the work after the commit is done even if the caller
    /// drops its future.
    async fn whole<F>(&self, change: impl FnOnce(Arc<SharedStore>) -> F) -> Result
    where
        F: Future<Output = Result> + Send + 'static,
    {
        self.current().await?;
        tokio::spawn(change(self.shared.clone()))
            .await
            .map_err(failure)?
    }

    fn report_health(&self) {
        let (signals, lease) = (self.shared.signals.clone(), self.shared.lease.clone());
        self.health.add_check("job store", move || {
            std::future::ready(Ok(match (signals.outage(), lease.current()) {
                (None, Some(_)) => CheckOutcome::healthy(),
                (Some(outage), Some(_)) => CheckOutcome::degraded(outage),
                (outage, None) => {
                    CheckOutcome::unhealthy(outage.unwrap_or_else(|| "it has no lease".into()))
                }
            }))
        });
    }
}

#[async_trait]
impl Backend for SqlStore {
    async fn start(&self) -> Result {
        let (shared, runtime) = (&self.shared, self.shared.executor.runtime());
        // Listen first, so as to usually receive the notification sent on joining, before any heartbeat's.
        let listener = AbortOnDropHandle::new(runtime.spawn(listener::listen(shared.clone())));
        let worker = NodeWorker::new(shared);
        let (membership, ()) = tokio::try_join!(heartbeat::join(shared), worker.connect())?;
        self.current().await?;
        while declarations::review(shared, &shared.pool).await? {}
        registry::mirror_pauses(shared, &shared.pool).await?;
        let closing = CancellationToken::new();
        let worker = runtime.spawn(worker.run(closing.clone()));
        let pruner = AbortOnDropHandle::new(runtime.spawn(prune::keep_pruning(shared.clone())));
        *self.tasks.lock() = Some(NodeTasks {
            membership,
            helpers: [listener, pruner],
            worker: AbortOnDropHandle::new(worker),
            closing,
        });
        self.report_health();
        Ok(())
    }

    fn advance(&self, stage: HostStage) {
        self.shared.catalog.advance(stage);
        self.shared.signals.raise(WakeReason::Anything);
        if stage == HostStage::Stopping {
            self.shared.claimed.give_back(|_, _| true);
        }
    }

    async fn close(&self) -> Result {
        let Some(tasks) = self.tasks.lock().take() else {
            return Ok(());
        };
        drop((tasks.membership, tasks.helpers));
        tasks.closing.cancel();
        let left = self.shared.executor.lifetime.stop_deadline() - Instant::now();
        let wait = left.clamp(Duration::from_secs(1), CLOSE_WAIT);
        let closed = match tokio::time::timeout(wait, tasks.worker).await {
            Ok(joined) => joined.unwrap_or_else(|error| Err(failure(error))),
            Err(_) => Err(failure(format!("no answer in {wait:?}"))),
        };
        self.shared.pool.close().await;
        // Nothing is lost: the lease runs out, and other nodes take over as after a crash.
        if let Err(error) = closed {
            let error = format!("{:#}", anyhow::Error::from(error));
            tracing::warn!(
                error,
                "could not leave the cluster; runs that have just ended may run again"
            );
        }
        Ok(())
    }

    fn abandon(&self) {
        self.tasks.lock().take();
        self.shared.lease.give_up();
        self.shared.catalog.clear();
        self.shared.claimed.abandon();
        self.shared.pool.forget();
    }

    fn attempts(&self) -> Vec<Arc<Attempt>> {
        self.shared.claimed.attempts()
    }

    fn set_retention(&self, retention: Retention) {
        self.shared.pruning.set(retention);
    }

    async fn put_job(&self, job: NewJob, put: Put) -> Result {
        let Some(draft) = registry::defer_job(&self.shared, job, put)? else {
            return Ok(());
        };
        (self.whole(|shared| async move { registry::put_job(&shared, draft, put).await })).await
    }

    async fn remove_job(&self, job: &JobKey) -> Result {
        let job = job.clone();
        (self.whole(|shared| async move { registry::remove_job(&shared, &job).await })).await
    }

    fn withdraw(&self, job: &JobKey) {
        self.shared.catalog.withdraw(job);
        self.shared.claimed.give_back(|_, it| it.key == *job);
    }

    async fn put_trigger(&self, job: &JobKey, trigger: Trigger, put: Put) -> Result {
        let job = job.clone();
        self.whole(|shared| async move { registry::put_trigger(&shared, &job, trigger, put).await })
            .await
    }

    async fn remove_trigger(&self, job: &JobKey, name: &str) -> Result {
        let (job, name) = (job.clone(), name.to_owned());
        self.whole(|shared| async move { registry::remove_trigger(&shared, &job, &name).await })
            .await
    }

    async fn set_paused(&self, scope: &Scope, paused: bool) -> Result {
        let scope = scope.clone();
        self.whole(|shared| async move { registry::set_paused(&shared, &scope, paused).await })
            .await
    }

    async fn waits_for_start_up(&self, run: RunId) -> Result<bool> {
        live_nodes::is_left_to_this_node(&self.shared, run).await
    }

    async fn enqueue(&self, requests: Vec<RunRequest>) -> Result<Vec<Receipt>> {
        self.current().await?;
        self.enqueues.enqueue(&self.shared, requests).await
    }

    async fn enqueue_in(
        &self,
        connection: &mut dyn Connection,
        requests: Vec<RunRequest>,
    ) -> Result<Vec<RunId>> {
        // Write declarations only if needed, since the user's transaction may be blocking other writers.
        if (requests.iter()).any(|request| self.shared.catalog.is_unwritten(&request.job)) {
            self.current().await?;
        }
        enqueue::enqueue_in(&self.shared, connection, requests).await
    }

    async fn try_gate(
        &self,
        gate: &str,
        rule: GateLimits,
        callers: usize,
        retry_in: Duration,
    ) -> Result<GateAnswer<Vec<GatePermit>>> {
        gates::try_gate(&self.shared, gate, rule, callers, retry_in).await
    }

    async fn command(
        &self,
        runs: &[RunId],
        command: Command,
        only: Option<RunState>,
    ) -> Result<Vec<CommandResult>> {
        commands::command(self.current().await?, runs, command, only).await
    }

    async fn outcome(&self, run: RunId) -> Result<Outcome> {
        self.shared.database.open().await?;
        let outcome = self.shared.outcomes.wait(run.number() as i64).await;
        outcome.ok_or(SchedulerError::UnknownRun(run))
    }

    async fn share_waiters(&self, own: &[Waiter], fresh: Duration) -> Result<Vec<Waiter>> {
        waiters::share(&self.shared, own, fresh).await
    }

    async fn peek_outcome(&self, run: RunId) -> Option<Outcome> {
        let mut tx = self.shared.pool.work().await.ok()?;
        let found = tx.queue(outcome::find(&[run.number() as i64])).await.ok()?;
        tx.commit().await.ok()?;
        Some(outcome::of(found).ok()?.into_values().next()??.outcome)
    }

    async fn values(&self, run: RunId) -> Values {
        loop {
            let select = value::of_run(run.number() as i64);
            match self.shared.pool.read(select).await {
                Ok(values) => return values.into_iter().collect(),
                Err(_) => tokio::time::sleep(READ_AGAIN).await,
            }
        }
    }

    async fn keep(&self, attempt: &Attempt, value_key: ValueKey, json: String) -> Result {
        let row = self
            .shared
            .claimed
            .row_of(attempt)
            .ok_or(SchedulerError::ShutDown)?;
        let (committed, is_committed) = oneshot::channel();
        self.shared.values.push(Unwritten {
            row,
            value_key,
            json,
            committed,
        });
        self.shared.signals.raise(WakeReason::Room);
        is_committed.await.map_err(|_| SchedulerError::ShutDown)
    }

    async fn earlier_runs(&self, run: RunId) -> Result<Vec<RunId>> {
        run_listing::earlier_runs(&self.shared, run).await
    }

    async fn jobs(&self, query: &Query) -> Result<Vec<JobInfo>> {
        job_listing::jobs(self.current().await?, query).await
    }

    async fn stored_jobs(&self, keys: &[JobKey]) -> Result<Vec<JobKey>> {
        registry::stored_jobs(self.current().await?, keys).await
    }

    async fn job(&self, job: &JobKey) -> Result<Option<JobInfo>> {
        job_listing::job(self.current().await?, job).await
    }

    async fn triggers(&self, job: &JobKey, query: &Query) -> Result<Vec<TriggerInfo>> {
        job_listing::triggers(self.current().await?, job, query).await
    }

    async fn trigger(&self, job: &JobKey, name: &str) -> Result<Option<TriggerInfo>> {
        job_listing::trigger(self.current().await?, job, name).await
    }

    async fn history(&self, job: &JobKey) -> Result<Vec<RunRecord>> {
        job_listing::history(self.current().await?, job).await
    }

    async fn find_runs(&self, query: &Query, before: Option<RunId>) -> Result<Vec<RunId>> {
        run_search::find(self.current().await?, query, before).await
    }

    async fn count_runs(&self, query: &Query, before: Option<RunId>) -> Result<u64> {
        run_search::count(self.current().await?, query, before).await
    }

    async fn partitions(&self, query: &Query) -> Result<Vec<PartitionInfo>> {
        partition_listing::partitions(self.current().await?, query).await
    }

    async fn failures(&self, query: &Query, before: Option<RunId>) -> Result<Vec<FailureGroup>> {
        run_search::failures(self.current().await?, query, before).await
    }

    async fn add_member(&self, set: &str, member: &str, lifetime: Duration) -> Result {
        sets::add(self.current().await?, set, member, lifetime).await
    }

    async fn add_new_member(&self, set: &str, member: &str, lifetime: Duration) -> Result<bool> {
        sets::add_new(self.current().await?, set, member, lifetime).await
    }

    async fn remove_member(&self, set: &str, member: &str) -> Result<bool> {
        sets::remove(self.current().await?, set, member).await
    }

    async fn members(&self, set: &str) -> Result<Vec<String>> {
        sets::members(self.current().await?, set).await
    }

    async fn runs(&self, runs: &[RunId], detail: Detail) -> Result<Vec<RunInfo>> {
        run_listing::describe(self.current().await?, runs, detail).await
    }

    async fn overview(&self) -> Result<Overview> {
        overview::overview(self.current().await?).await
    }
}
