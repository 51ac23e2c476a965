//! The store's face to the engine, and the life of its tasks.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::calls::{declarations, gates, listing, overview, registry, runs};
use super::db::link::{Link, Source, failure};
use super::node::heartbeat::Heartbeat;
use super::node::signals::Want;
use super::node::worker::Worker;
use super::shared::Shared;
use crate::host::context::HostContext;
use crate::host::health::Health;
use crate::host::health_check::CheckOutcome;
use crate::scheduler::error::Result;
use crate::scheduler::info::{JobInfo, Overview, TriggerInfo};
use crate::scheduler::job::key::JobKey;
use crate::scheduler::job::spec::JobSpec;
use crate::scheduler::query::{Query, Scope};
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::record::{FailedRun, RunRecord, RunningRun};
use crate::scheduler::run::request::{RunHandle, RunRequest};
use crate::scheduler::runner::pool::Runner;
use crate::scheduler::store::backend::{Backend, Put, Stage, Target};
use crate::scheduler::store::gate::{Passage, Rule};
use crate::scheduler::store::settings::{Opener, Settings};
use crate::scheduler::trigger::builder::Trigger;

/// How long shutdown waits for a database that does not answer.
const CLOSE_WAIT: Duration = Duration::from_secs(5);

struct SqlStore {
    shared: Arc<Shared>,
    health: Health,
    tasks: Mutex<Option<Tasks>>,
}

struct Tasks {
    heartbeat: AbortOnDropHandle<()>,
    worker: AbortOnDropHandle<Result>,
    closing: CancellationToken,
}

impl<S: Source + 'static> Opener for S {
    fn open(
        self: Arc<Self>,
        settings: Settings,
        runner: &Arc<Runner>,
        context: &HostContext,
    ) -> Arc<dyn Backend> {
        Arc::new(SqlStore {
            shared: Arc::new(Shared::new(self, settings, runner)),
            health: context.health(),
            tasks: Mutex::default(),
        })
    }
}

impl SqlStore {
    /// The shared state, once the database has every declaration made so far.
    async fn current(&self) -> Result<&Shared> {
        declarations::flush(&self.shared, &self.shared.pool).await?;
        Ok(&self.shared)
    }

    fn report_health(&self) {
        let (signals, lease) = (self.shared.signals.clone(), self.shared.lease.clone());
        self.health.add_check("job store", move || {
            std::future::ready(Ok(match (signals.trouble(), lease.current()) {
                (None, Some(_)) => CheckOutcome::healthy(),
                (Some(trouble), Some(_)) => CheckOutcome::degraded(trouble),
                (trouble, None) => {
                    CheckOutcome::unhealthy(trouble.unwrap_or_else(|| "it has no lease".into()))
                }
            }))
        });
    }
}

#[async_trait]
impl Backend for SqlStore {
    async fn start(&self) -> Result {
        let (shared, runtime) = (&self.shared, self.shared.runner.runtime());
        let heartbeat = Heartbeat::join(shared).await?;
        let heartbeat = AbortOnDropHandle::new(runtime.spawn(heartbeat.run()));
        self.current().await?;
        while declarations::review(shared, &shared.pool).await? {}
        let closing = CancellationToken::new();
        let worker = runtime.spawn(Worker::new(shared).run(closing.clone()));
        *self.tasks.lock() = Some(Tasks {
            heartbeat,
            worker: AbortOnDropHandle::new(worker),
            closing,
        });
        self.report_health();
        Ok(())
    }

    fn advance(&self, stage: Stage) {
        self.shared.catalog.advance(stage);
        self.shared.signals.raise(Want::Anything);
        if stage == Stage::Stopping {
            self.shared.holdings.return_prefetched();
        }
    }

    async fn close(&self) -> Result {
        let Some(tasks) = self.tasks.lock().take() else {
            return Ok(());
        };
        drop(tasks.heartbeat);
        tasks.closing.cancel();
        let left = self.shared.runner.lifetime.stop_deadline() - Instant::now();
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
        self.shared.holdings.clear();
        self.shared.pool.forget();
    }

    async fn put_job(&self, job: JobSpec, put: Put) -> Result {
        registry::put_job(&self.shared, job, put).await
    }

    async fn remove_job(&self, job: &JobKey) -> Result {
        registry::remove_job(self.current().await?, job).await
    }

    fn withdraw(&self, job: &JobKey) {
        self.shared.catalog.withdraw(job);
    }

    async fn put_trigger(&self, job: &JobKey, trigger: Trigger, put: Put) -> Result {
        registry::put_trigger(self.current().await?, job, trigger, put).await
    }

    async fn remove_trigger(&self, job: &JobKey, name: &str) -> Result {
        registry::remove_trigger(self.current().await?, job, name).await
    }

    async fn set_paused(&self, scope: &Scope, paused: bool) -> Result {
        registry::set_paused(self.current().await?, scope, paused).await
    }

    async fn enqueue(&self, requests: Vec<RunRequest>) -> Result<Vec<RunHandle>> {
        runs::enqueue(self.current().await?, &requests).await
    }

    async fn enqueue_in(&self, link: &mut dyn Link, requests: &[RunRequest]) -> Result<Vec<RunId>> {
        // No sooner than it has to, since the user's transaction may be keeping other writers out.
        if (requests.iter()).any(|request| self.shared.catalog.is_unwritten(&request.job)) {
            self.current().await?;
        }
        runs::enqueue_in(&self.shared, link, requests).await
    }

    async fn try_gate(&self, gate: &str, rule: Rule, retry_in: Duration) -> Result<Passage> {
        gates::try_gate(&self.shared, gate, rule, retry_in).await
    }

    async fn interrupt(&self, target: Target) -> Result<usize> {
        runs::interrupt(self.current().await?, target).await
    }

    async fn retry(&self, run: RunId) -> Result<RunHandle> {
        runs::retry(self.current().await?, run).await
    }

    async fn discard(&self, run: RunId) -> Result {
        runs::discard(self.current().await?, run).await
    }

    async fn jobs(&self, query: &Query) -> Result<Vec<JobInfo>> {
        listing::jobs(self.current().await?, query).await
    }

    async fn job(&self, job: &JobKey) -> Result<Option<JobInfo>> {
        listing::job(self.current().await?, job).await
    }

    async fn triggers(&self, job: &JobKey, query: &Query) -> Result<Vec<TriggerInfo>> {
        listing::triggers(self.current().await?, job, query).await
    }

    async fn trigger(&self, job: &JobKey, name: &str) -> Result<Option<TriggerInfo>> {
        listing::trigger(self.current().await?, job, name).await
    }

    async fn history(&self, job: &JobKey) -> Result<Vec<RunRecord>> {
        listing::history(self.current().await?, job).await
    }

    async fn failed_runs(&self, query: &Query, before: Option<RunId>) -> Result<Vec<FailedRun>> {
        listing::failed_runs(self.current().await?, query, before).await
    }

    async fn running_elsewhere(&self) -> Result<Vec<RunningRun>> {
        overview::running_elsewhere(&self.shared).await
    }

    async fn overview(&self) -> Result<Overview> {
        overview::overview(self.current().await?).await
    }
}
