//! The task that does a node's work in the database, one step at a time.
//!
//! Each step takes whatever gathered during the one before, so batches grow with the load and an
//! idle node answers at once.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::claim::Claimer;
use super::fire::Firer;
use super::prune::Pruner;
use super::steps::{POLL, Step, Steps};
use super::{census, settle, watch, zones};
use crate::clock::alarm::{self, or_never};
use crate::host::error::panic_message;
use crate::retry::Backoff;
use crate::scheduler::model::Result;
use crate::scheduler::store::sql::calls::{declarations, gates, registry};
use crate::scheduler::store::sql::db::database::HINT_GAP;
use crate::scheduler::store::sql::db::link::failure;
use crate::scheduler::store::sql::db::pool::Pool;
use crate::scheduler::store::sql::local::claimed::Ended;
use crate::scheduler::store::sql::local::lease::LeaseTerm;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::local::signals::{Task, Want};

const PRUNE: Duration = Duration::from_secs(30);
const ORPHAN_CHECK: Duration = Duration::from_secs(5);
/// The pause between batches from one backlog, in which other processes have their turn.
const COURTESY: Duration = Duration::from_millis(10);
const RETRY: Backoff =
    Backoff::exponential(Duration::from_millis(20), Duration::from_secs(1)).jitter();
const SETTLE_BATCH: usize = 10_000;

pub(crate) struct Worker {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    steps: Steps,
    claimer: Claimer,
    firer: Firer,
    pruner: Pruner,
    /// Taken up, and not yet committed.
    ended: Vec<Ended>,
    /// How many runs it has settled since it last pruned.
    unpruned: usize,
    departures: Option<i64>,
    /// The trigger up to which the next times have been checked, until all have.
    zones_checked: Option<i64>,
    /// What to look for again at [`Step::Recheck`].
    recheck: Option<Want>,
    /// Whether a step has failed since the last watch, and so may have claimed runs unawares.
    is_unsure: bool,
}

impl Worker {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: shared.clone(),
            pool: Pool::new(&shared.database, 1),
            steps: Steps::all_due_at(Instant::now()),
            claimer: Claimer::default(),
            firer: Firer::default(),
            pruner: Pruner::default(),
            ended: Vec::new(),
            unpruned: 0,
            departures: None,
            zones_checked: Some(0),
            recheck: None,
            is_unsure: false,
        }
    }

    /// Works until `closing`, then writes the last endings and leaves the cluster.
    pub(crate) async fn run(mut self, closing: CancellationToken) -> Result {
        let mut failures = 0;
        while !closing.is_cancelled() {
            let result = self.guarded_turn().await;
            self.shared.signals.report(Task::Worker, &result);
            failures = if result.is_ok() { 0 } else { failures + 1 };
            self.is_unsure |= result.is_err();
            closing.run_until_cancelled(self.rest(failures)).await;
        }
        let mut result = self.leave().await;
        if result.is_err() {
            // The connection may merely have been a stale one.
            result = self.leave().await;
        }
        self.pool.close().await;
        result
    }

    async fn leave(&mut self) -> Result {
        let Some(node) = self.shared.lease.node() else {
            return Ok(());
        };
        self.shared.claimed.give_back(|_, _| true);
        self.settle().await?;
        watch::watch(&self.shared, &self.pool, node, true).await?;
        self.settle().await?;
        self.shared.lease.give_up();
        census::leave(&self.pool, node).await
    }

    async fn rest(&mut self, failures: u32) {
        if failures > 0 {
            tokio::time::sleep(RETRY.delay(failures)).await;
            return self.shared.signals.raise(Want::Anything);
        }
        let next = match self.shared.lease.current() {
            Some(_) => self.steps.first(),
            None => Some(Instant::now() + self.shared.lease.heartbeat()),
        };
        tokio::select! {
            biased;
            () = self.shared.signals.raised() => {}
            () = or_never(next.map(alarm::sleep_until)) => {}
        }
    }

    /// If this task died or hung, the heartbeat would keep its runs from being taken over.
    async fn guarded_turn(&mut self) -> Result {
        let term = self.shared.lease.current();
        let lost = term.map(|term| term.lost).unwrap_or_default();
        let turn = AssertUnwindSafe(self.turn()).catch_unwind();
        let problem = match lost.run_until_cancelled(turn).await {
            Some(Ok(result)) => return result,
            Some(Err(panic)) => format!("panicked: {}", panic_message(&*panic)),
            None => "no answer before the lease lapsed".into(),
        };
        // A review that was cut short has forgotten its batch.
        self.shared.catalog.review_all();
        Err(failure(problem))
    }

    async fn turn(&mut self) -> Result {
        let (shared, pool) = (self.shared.clone(), self.pool.clone());
        self.heed_signals();
        gates::release(&shared, &pool).await?;
        let Some(me) = shared.lease.current() else {
            return self.settle().await;
        };
        if self.is_due(Step::Census, shared.lease.heartbeat()) {
            self.take_census(&me).await?;
        }
        shared.claimed.give_back_stale();
        self.settle().await?;
        if self.is_due(Step::Watch, POLL) {
            watch::watch(&shared, &pool, me.node, self.is_unsure).await?;
            self.is_unsure = false;
            registry::mirror_pauses(&shared, &pool).await?;
        }
        let is_open = !shared.executor.lifetime.is_stopping();
        if self.is_due(Step::Fire, POLL) && is_open {
            self.fire(me.node).await?;
        }
        self.heed_signals();
        if self.is_due(Step::Claim, POLL) && is_open {
            self.claim(me.node).await?;
        }
        if self.is_due(Step::Orphans, ORPHAN_CHECK) && is_open {
            self.claimer.backlog.warn_of_orphans(&shared, &pool).await?;
        }
        if self.is_due(Step::Prune, PRUNE) && is_open {
            let retention = *shared.retention.lock();
            let has_more = self.pruner.prune(&pool, retention).await?;
            self.unpruned = 0;
            (self.steps).no_later_than(Step::Prune, has_more.then(|| Instant::now() + COURTESY));
        }
        Ok(())
    }

    fn is_due(&mut self, step: Step, period: Duration) -> bool {
        self.steps.take(step, Instant::now(), Some(period))
    }

    fn heed_signals(&mut self) {
        let (signals, now) = (&self.shared.signals, Instant::now());
        if self.steps.take(Step::Recheck, now, None) {
            self.recheck
                .take()
                .into_iter()
                .for_each(|want| signals.raise(want));
        }
        let (wants, due) = signals.take();
        self.steps.no_later_than(Step::Fire, due);
        if wants.has(Want::Anything) {
            self.steps.no_later_than(Step::Fire, now);
            self.steps.no_later_than(Step::Watch, now);
            self.firer.is_hinted = true;
        }
        let news = [Want::Anything, Want::NewRuns]
            .into_iter()
            .find(|&it| wants.has(it));
        self.claimer.backlog.is_stale |= news.is_some();
        if news.is_some() || wants.has(Want::Room) {
            self.steps.no_later_than(Step::Claim, now);
        }
        if wants.has(Want::Recheck) {
            self.recheck = self.recheck.max(news);
            self.steps.no_later_than(Step::Recheck, now + 2 * HINT_GAP);
        }
    }

    async fn take_census(&mut self, me: &LeaseTerm) -> Result {
        // Runs that an earlier census found must be settled first, or they would be found twice.
        self.settle().await?;
        let census = census::take(&self.shared, &self.pool, me).await?;
        self.claimer.has_peers = census.has_peers;
        self.claimer.backlog.set_aside.age();
        self.firer.set_aside.age();
        let before = std::mem::replace(&mut self.departures, census.departures);
        if before.is_some() && before != census.departures {
            self.shared.catalog.review_all();
        }
        self.ended.extend(census.lost);
        Ok(())
    }

    async fn settle(&mut self) -> Result {
        self.ended.append(&mut self.shared.claimed.take_ended());
        while !self.ended.is_empty() {
            let batch = ..self.ended.len().min(SETTLE_BATCH);
            settle::settle(&self.shared, &self.pool, &self.ended[batch]).await?;
            self.unpruned += self.ended.drain(batch).len();
        }
        if self.unpruned > self.shared.retention.lock().max_runs.max(SETTLE_BATCH) {
            self.steps.no_later_than(Step::Prune, Instant::now());
        }
        Ok(())
    }

    /// Brings the database up to date with what this process declares, and fires what is due.
    async fn fire(&mut self, node: i64) -> Result {
        let (shared, pool) = (&self.shared, &self.pool);
        declarations::flush(shared, pool).await?;
        let mut has_more = declarations::review(shared, pool).await?;
        if let Some(after) = self.zones_checked.filter(|_| shared.catalog.is_open()) {
            self.zones_checked = zones::recheck(shared, pool, after).await?;
            has_more |= self.zones_checked.is_some();
        }
        let next = self.firer.fire(shared, pool, node).await?;
        self.steps.no_later_than(Step::Fire, next);
        (self.steps).no_later_than(Step::Fire, has_more.then(Instant::now));
        Ok(())
    }

    async fn claim(&mut self, node: i64) -> Result {
        if self.claimer.claim(&self.shared, &self.pool, node).await? {
            let pause = COURTESY * u32::from(self.claimer.has_peers);
            self.steps
                .no_later_than(Step::Claim, Instant::now() + pause);
        }
        (self.steps).no_later_than(Step::Claim, self.claimer.backlog.next_look());
        Ok(())
    }
}
