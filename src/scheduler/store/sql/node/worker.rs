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
use super::holdings::Ended;
use super::lease::Tenure;
use super::signals::{Task, Want};
use super::{settle, sweep};
use crate::clock::alarm;
use crate::host::error::panic_message;
use crate::retry::Backoff;
use crate::scheduler::error::Result;
use crate::scheduler::store::sql::calls::{declarations, gates};
use crate::scheduler::store::sql::db::database::HINT_GAP;
use crate::scheduler::store::sql::db::link::failure;
use crate::scheduler::store::sql::db::pool::Pool;
use crate::scheduler::store::sql::shared::Shared;

const POLL: Duration = Duration::from_millis(250);
const PRUNE: Duration = Duration::from_secs(30);
/// The pause between batches from one backlog, in which other processes have their turn.
const COURTESY: Duration = Duration::from_millis(10);
const RETRY: Backoff =
    Backoff::exponential(Duration::from_millis(20), Duration::from_secs(1)).jitter();
const SETTLE_BATCH: usize = 10_000;

/// When a step is next to be taken.
struct Next(Instant);

impl Next {
    /// Says whether it is time, and if so, moves on by `period`.
    fn is_due(&mut self, period: Duration) -> bool {
        let now = Instant::now();
        let is_due = self.0 <= now;
        if is_due {
            self.0 = now + period;
        }
        is_due
    }

    fn no_later_than(&mut self, time: impl Into<Option<Instant>>) {
        self.0 = time.into().map_or(self.0, |time| time.min(self.0));
    }
}

pub(crate) struct Worker {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    claimer: Claimer,
    firer: Firer,
    /// Taken up, and not yet committed.
    ended: Vec<Ended>,
    departures: Option<i64>,
    census: Next,
    prune: Next,
    watch: Next,
    fire: Next,
    claim: Next,
    encore: Option<(Instant, Want)>,
}

impl Worker {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        let now = Instant::now();
        Self {
            shared: shared.clone(),
            pool: Pool::new(&shared.database, 1),
            claimer: Claimer::default(),
            firer: Firer::default(),
            ended: Vec::new(),
            departures: None,
            census: Next(now),
            prune: Next(now),
            watch: Next(now),
            fire: Next(now),
            claim: Next(now),
            encore: None,
        }
    }

    /// Works until `closing`, then writes the last endings and leaves the cluster.
    pub(crate) async fn run(mut self, closing: CancellationToken) -> Result {
        let mut failures = 0;
        while !closing.is_cancelled() {
            let result = self.guarded_turn().await;
            self.shared.signals.report(Task::Worker, &result);
            failures = if result.is_ok() { 0 } else { failures + 1 };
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
        self.settle().await?;
        self.watch(node).await?;
        self.settle().await?;
        self.shared.lease.give_up();
        sweep::leave(&self.pool, node).await
    }

    async fn rest(&mut self, failures: u32) {
        if failures > 0 {
            tokio::time::sleep(RETRY.delay(failures)).await;
            return self.shared.signals.raise(Want::Anything);
        }
        let steps = [&self.census, &self.watch, &self.fire, &self.claim].map(|next| next.0);
        let encore = self.encore.map(|(time, _)| time);
        let next = steps
            .into_iter()
            .chain(encore)
            .fold(self.prune.0, Instant::min);
        let next = match self.shared.lease.current() {
            Some(_) => next,
            None => Instant::now() + self.shared.lease.heartbeat(),
        };
        tokio::select! {
            biased;
            () = self.shared.signals.raised() => {}
            () = alarm::sleep_until(next) => {}
        }
    }

    /// If this task died or hung, the heartbeat would keep its runs from being taken over.
    async fn guarded_turn(&mut self) -> Result {
        let tenure = self.shared.lease.current();
        let lost = tenure.map(|tenure| tenure.lost).unwrap_or_default();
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
        self.heed_signals();
        gates::release(&self.shared, &self.pool).await?;
        let Some(me) = self.shared.lease.current() else {
            return self.settle().await;
        };
        if self.census.is_due(self.shared.lease.heartbeat()) {
            self.take_census(&me).await?;
        }
        self.settle().await?;
        if self.watch.is_due(POLL) {
            self.watch(me.node).await?;
        }
        let (fires, prunes) = (self.fire.is_due(POLL), self.prune.is_due(PRUNE));
        if self.shared.runner.lifetime.is_stopping() {
            self.claim.is_due(POLL);
            return Ok(());
        }
        if fires {
            self.declare().await?;
            self.fire(me.node).await?;
        }
        if self.claim.is_due(POLL) || fires {
            self.claim(me.node).await?;
        }
        if prunes && sweep::prune(&self.pool).await? {
            self.prune.no_later_than(Instant::now() + COURTESY);
        }
        Ok(())
    }

    fn heed_signals(&mut self) {
        let (signals, now) = (&self.shared.signals, Instant::now());
        if let Some((_, want)) = self.encore.take_if(|(time, _)| *time <= now) {
            signals.raise(want);
        }
        let wants = signals.take();
        let is_broad = wants.has(Want::Anything);
        if is_broad || wants.has(Want::Runs) {
            self.claim.no_later_than(now);
        }
        if is_broad {
            self.fire.no_later_than(now);
            self.watch.no_later_than(now);
            self.firer.look_fully();
        }
        if wants.has(Want::Encore) {
            let is_broad = is_broad || matches!(self.encore, Some((_, Want::Anything)));
            let want = if is_broad { Want::Anything } else { Want::Runs };
            self.encore = Some((now + 2 * HINT_GAP, want));
        }
    }

    async fn take_census(&mut self, me: &Tenure) -> Result {
        // Runs that an earlier census found must be settled first, or they would be found twice.
        self.settle().await?;
        let census = sweep::take_census(&self.shared, &self.pool, me).await?;
        self.claimer.has_peers = census.has_peers;
        self.claimer.set_aside.age();
        self.firer.set_aside.age();
        let before = self.departures.replace(census.departures);
        if before.is_some_and(|before| before != census.departures) {
            self.shared.catalog.review_all();
        }
        if !census.lost.is_empty() {
            self.shared.holdings.add_ended(census.lost);
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result {
        self.ended.append(&mut self.shared.holdings.take_ended());
        while !self.ended.is_empty() {
            let batch = ..self.ended.len().min(SETTLE_BATCH);
            let tx = self.pool.work().await?;
            let due = settle::settle(&self.shared, tx, &self.ended[batch]).await?;
            self.ended.drain(batch);
            self.fire.no_later_than(due);
        }
        Ok(())
    }

    async fn watch(&self, node: i64) -> Result {
        let mut tx = self.pool.work().await?;
        let claims = sweep::claims(&mut tx, node).await?;
        tx.commit().await?;
        self.shared.holdings.reconcile(node, claims);
        Ok(())
    }

    /// Brings the database up to date with what this process declares.
    async fn declare(&mut self) -> Result {
        declarations::flush(&self.shared, &self.pool).await?;
        if declarations::review(&self.shared, &self.pool).await? {
            self.fire.no_later_than(Instant::now());
        }
        Ok(())
    }

    async fn fire(&mut self, node: i64) -> Result {
        let fired = self
            .firer
            .fire(&self.shared, &self.pool, node, POLL)
            .await?;
        self.fire.no_later_than(fired.next);
        self.watch
            .no_later_than(fired.has_replaced.then(Instant::now));
        Ok(())
    }

    async fn claim(&mut self, node: i64) -> Result {
        if self.claimer.claim(&self.shared, &self.pool, node).await? {
            let pause = COURTESY * u32::from(self.claimer.has_peers);
            self.claim.no_later_than(Instant::now() + pause);
        }
        Ok(())
    }
}
