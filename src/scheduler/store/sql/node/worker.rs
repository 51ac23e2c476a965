//! The task that does a node's work in the database, one step at a time.
//!
//! Each step handles whatever accumulated during the previous one, so batches grow with the load and
//! an idle node responds at once.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::due_work::{POLL, Routine, Routines};
use super::exchange::{Exchange, ExchangePurpose};
use super::fire::TriggerFiring;
use super::follow_ups::FollowUps;
use super::survey::{self, Orphans};
use super::{take_over, values, watch, zones};
use crate::clock::alarm::{self, or_never};
use crate::host::error::panic_message;
use crate::retry::Backoff;
use crate::scheduler::model::Result;
use crate::scheduler::store::db::change_log::LogEntries;
use crate::scheduler::store::db::database::NOTIFY_GAP;
use crate::scheduler::store::db::error::failure;
use crate::scheduler::store::db::pool::Pool;
use crate::scheduler::store::sql::calls::{declarations, gates, registry};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::local::signals::{Task, WakeReason};
use crate::scheduler::store::sql::local::values::Unwritten;

/// How often a node reads the tables directly, in case the change log has missed something.
const ROUTINE_CHECK_PERIOD: Duration = Duration::from_secs(5);
/// The poll period of a node that gets notifications and has been idle for `ROUTINE_CHECK_PERIOD`.
const QUIET_POLL: Duration = Duration::from_secs(1);
const SURVEY: Duration = Duration::from_secs(60);
/// Caps the pause after a slow survey, which may have been slow only because of a passing stall.
const MAX_SURVEY_PAUSE: Duration = Duration::from_mins(10);
const REREAD_PAUSE_PER_JOB: Duration = Duration::from_micros(100);
const RETRY: Backoff =
    Backoff::exponential(Duration::from_millis(20), Duration::from_secs(1)).jitter();

pub(crate) struct NodeWorker {
    shared: Arc<SharedStore>,
    pool: Arc<Pool>,
    routines: Routines,
    exchange: Exchange,
    firer: TriggerFiring,
    follow_ups: FollowUps,
    orphans: Orphans,
    /// The steps and checkpoints that have been collected, and are not yet committed.
    values: Vec<Unwritten>,
    /// This node's id and the count of departures, as of the last search for lost runs.
    cluster: Option<(i64, Option<i64>)>,
    /// The id of the last trigger that `zones::recheck` has checked. `None` once it has checked them all.
    zones_checked: Option<i64>,
    /// When the jobs with queues may next be read again.
    jobs_rest: Instant,
    last_busy: Instant,
    /// Whether a step has failed since the last watch, and so may have committed claims that are
    /// unknown here.
    has_failed: bool,
}

impl NodeWorker {
    pub(crate) fn new(shared: &Arc<SharedStore>) -> Self {
        let now = Instant::now();
        let mut routines = Routines::all_due_at(now);
        routines.postpone(Routine::Survey, now + ROUTINE_CHECK_PERIOD);
        Self {
            shared: shared.clone(),
            pool: Pool::new(&shared.database, 1),
            routines,
            exchange: Exchange::default(),
            firer: TriggerFiring::default(),
            follow_ups: FollowUps::default(),
            orphans: Orphans::default(),
            values: Vec::new(),
            cluster: None,
            zones_checked: Some(0),
            jobs_rest: now,
            last_busy: now,
            has_failed: false,
        }
    }

    pub(crate) async fn connect(&self) -> Result {
        self.pool.work().await?.commit().await
    }

    /// Works until `closing`, then writes the last endings and leaves the cluster.
    pub(crate) async fn run(mut self, closing: CancellationToken) -> Result {
        let mut failures = 0;
        while !closing.is_cancelled() {
            let result = self.guarded_cycle().await;
            self.shared.signals.report(Task::Worker, &result);
            failures = if result.is_ok() { 0 } else { failures + 1 };
            if result.is_err() {
                (self.has_failed, self.exchange.is_unsure) = (true, true);
                (self.cluster, self.exchange.position) = (None, None);
            }
            closing.run_until_cancelled(self.rest(failures)).await;
        }
        let mut result = self.leave().await;
        if result.is_err() {
            // The connection may merely have been a stale one.
            self.exchange.is_unsure = true;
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
        take_over::leave(&self.pool, node).await
    }

    async fn rest(&mut self, failures: u32) {
        if failures > 0 {
            tokio::time::sleep(RETRY.delay(failures)).await;
            return self.shared.signals.raise(WakeReason::Anything);
        }
        let next = match self.shared.lease.current() {
            Some(_) => self
                .routines
                .first()
                .into_iter()
                .chain(self.exchange.next_turn)
                .min(),
            None => Some(Instant::now() + self.shared.lease.heartbeat()),
        };
        tokio::select! {
            biased;
            () = self.shared.signals.raised() => {}
            () = or_never(next.map(alarm::sleep_until)) => {}
        }
    }

    /// Survives a panic or a hang. Otherwise the heartbeat would go on, and no node would take over
    /// the runs.
    async fn guarded_cycle(&mut self) -> Result {
        let term = self.shared.lease.current();
        let lost = term.map(|term| term.lost).unwrap_or_default();
        let cycle = AssertUnwindSafe(self.cycle()).catch_unwind();
        let problem = match lost.run_until_cancelled(cycle).await {
            Some(Ok(result)) => return result,
            Some(Err(panic)) => format!("panicked: {}", panic_message(&*panic)),
            None => "no answer before the lease lapsed".into(),
        };
        // An interrupted review loses its batch of jobs, so review them all again.
        self.shared.catalog.review_all();
        Err(failure(problem))
    }

    async fn cycle(&mut self) -> Result {
        let (shared, pool) = (self.shared.clone(), self.pool.clone());
        let purpose = self.take_signals();
        gates::release(&shared, &pool).await?;
        self.write_values().await?;
        let Some(node) = shared.lease.current().map(|term| term.node) else {
            return self.settle().await;
        };
        self.take_over_dead_nodes(node).await?;
        shared.claimed.give_back_stale();
        if self.is_due(Routine::Watch, ROUTINE_CHECK_PERIOD) {
            if self.has_failed {
                // Settle first, or the watch would mistake ended runs for claims unknown to this node.
                self.settle().await?;
            }
            watch::watch(&shared, &pool, node, self.has_failed).await?;
            self.has_failed = false;
            registry::mirror_pauses(&shared, &pool).await?;
        }
        if shared.executor.lifetime.is_stopping() {
            shared.claimed.give_back(|_, _| true);
            self.exchange.known.clear_queues();
            self.routines.cancel([
                Routine::Fire,
                Routine::Survey,
                Routine::Jobs,
                Routine::Orphans,
            ]);
        } else {
            self.declare().await?;
            if self.is_due(Routine::Fire, ROUTINE_CHECK_PERIOD) {
                let next = self.firer.fire(&shared, &pool).await?;
                self.routines.no_later_than(Routine::Fire, next);
            }
            self.survey().await?;
        }
        self.follow_up().await?;
        self.exchange(purpose).await
    }

    /// Writes only one batch, so that jobs that write constantly cannot starve the worker's other steps.
    async fn write_values(&mut self) -> Result {
        if self.values.is_empty() {
            self.values = self.shared.values.take();
        }
        if !self.values.is_empty() {
            values::write(&self.pool, &mut self.values).await?;
            self.shared.signals.raise(WakeReason::Room);
        }
        Ok(())
    }

    async fn follow_up(&mut self) -> Result {
        if self.is_due(Routine::FollowUp, ROUTINE_CHECK_PERIOD)
            && self.follow_ups.run(&self.shared, &self.pool).await?
        {
            self.routines
                .no_later_than(Routine::FollowUp, Instant::now());
        }
        Ok(())
    }

    fn is_due(&mut self, routine: Routine, period: Duration) -> bool {
        self.routines.take(routine, Instant::now(), Some(period))
    }

    fn take_signals(&mut self) -> ExchangePurpose {
        let ((wants, mut log), now) = (self.shared.signals.take(), Instant::now());
        if wants.has(WakeReason::Anything) {
            log.anything();
        }
        self.exchange.hear(&self.shared, &log, |_, _| false);
        self.act_on_log(&log);
        let is_recheck = self.routines.take(Routine::Recheck, now, None);
        if wants.has(WakeReason::Read) {
            self.routines
                .no_later_than(Routine::Recheck, now + 2 * NOTIFY_GAP);
        }
        match wants.has(WakeReason::Read) || is_recheck {
            true => ExchangePurpose::ReadLog,
            false => ExchangePurpose::None,
        }
    }

    /// Acts on every log entry except newly ready runs, which the exchange has already recorded.
    fn act_on_log(&mut self, log: &LogEntries) {
        let now = Instant::now();
        if !log.is_empty() {
            self.last_busy = now;
            self.routines.no_later_than(Routine::Poll, now + POLL);
        }
        let due = log.first_due().map(|time| self.exchange.instant(time));
        self.routines.no_later_than(Routine::Fire, due);
        self.follow_ups.hear(log.first_follow_up());
        if log.has_anything() || log.first_follow_up().is_some() {
            self.routines.no_later_than(Routine::FollowUp, now);
        }
        if log.has_anything() {
            self.routines.no_later_than(Routine::Fire, now);
            self.routines.no_later_than(Routine::Watch, now);
            self.routines.no_later_than(Routine::Jobs, self.jobs_rest);
            self.firer.full_scans.hint();
            self.follow_ups.full_scans.hint();
        }
    }

    async fn take_over_dead_nodes(&mut self, node: i64) -> Result {
        let (shared, now) = (self.shared.clone(), Instant::now());
        if self.routines.take(Routine::TakeOver, now, None)
            && shared.lease.is_steady()
            && take_over::remove_dead(&shared, &self.pool).await?
        {
            self.cluster = None;
        }
        let (first_death, departures) = {
            let known_nodes = shared.known_nodes.lock();
            (known_nodes.first_death(), known_nodes.departures)
        };
        let soonest = now + shared.lease.heartbeat() / 10;
        (self.routines).no_later_than(Routine::TakeOver, first_death.map(|time| time.max(soonest)));
        if self.cluster != Some((node, departures)) {
            self.find_lost_runs(false).await?;
            if let Some((_, before)) = self.cluster.replace((node, departures))
                && before != departures
            {
                shared.catalog.review_all();
            }
        }
        Ok(())
    }

    async fn find_lost_runs(&mut self, is_full_scan: bool) -> Result {
        // Runs that were found earlier must be settled first, or they would be found twice.
        self.settle().await?;
        self.exchange.ended = take_over::lost_runs(&self.pool, is_full_scan).await?;
        // The lost runs may be this process's own, from before it rejoined.
        self.exchange.is_unsure |= !self.exchange.ended.is_empty();
        Ok(())
    }

    async fn settle(&mut self) -> Result {
        self.exchange.settle_all(&self.shared, &self.pool).await
    }

    /// Brings the database up to date with what this process declares.
    async fn declare(&mut self) -> Result {
        let (shared, pool) = (&self.shared, &self.pool);
        declarations::flush(shared, pool).await?;
        let mut has_more = declarations::review(shared, pool).await?;
        if let Some(after) = self.zones_checked.filter(|_| shared.catalog.is_open()) {
            self.zones_checked = zones::recheck(shared, pool, after).await?;
            has_more |= self.zones_checked.is_some();
        }
        if has_more {
            shared.signals.raise(WakeReason::Room);
        }
        Ok(())
    }

    /// A scan of every queue or job is followed by a pause in proportion to its duration, so that
    /// other programs' work or dead rows cost this node little.
    async fn survey(&mut self) -> Result {
        if self.exchange.position.is_none() {
            let found = survey::find_queues(&mut self.exchange.known, &self.pool).await?;
            self.exchange.position = Some(found);
            // Jumping to the new position may have skipped some log entries.
            self.shared.signals.raise(WakeReason::Anything);
        }
        let began = Instant::now();
        if self.is_due(Routine::Survey, SURVEY) {
            survey::scan_queues(&mut self.exchange.known, &self.pool).await?;
            self.find_lost_runs(true).await?;
            let pause = MAX_SURVEY_PAUSE.min(began.elapsed() * 1000);
            self.routines.postpone(Routine::Survey, began + pause);
        }
        let (shared, pool, known) = (&self.shared, &self.pool, &mut self.exchange.known);
        let (began, is_stale) = (
            Instant::now(),
            self.routines.take(Routine::Jobs, Instant::now(), None),
        );
        if is_stale {
            known.forget_jobs();
        }
        let count = known.unknown.len();
        survey::read_jobs(known, shared, pool).await?;
        if is_stale {
            self.jobs_rest = began + REREAD_PAUSE_PER_JOB * count.saturating_sub(100) as u32;
        }
        if self.routines.take(Routine::Orphans, began, None) {
            known.set_aside.age();
            self.firer.set_aside.age();
            self.orphans.check(known, shared, pool).await?;
            (self.routines).no_later_than(
                Routine::Orphans,
                began + ROUTINE_CHECK_PERIOD.max(began.elapsed() * 50),
            );
        }
        Ok(())
    }

    async fn exchange(&mut self, mut purpose: ExchangePurpose) -> Result {
        let SharedStore {
            claimed, signals, ..
        } = &*self.shared;
        let now = Instant::now();
        if !self.exchange.known.open.is_empty() || !claimed.is_empty() {
            self.last_busy = now;
        }
        let is_quiet =
            self.shared.database.is_notified() && self.last_busy + ROUTINE_CHECK_PERIOD < now;
        if self.routines.take(
            Routine::Poll,
            now,
            Some(if is_quiet { QUIET_POLL } else { POLL }),
        ) {
            purpose = ExchangePurpose::Poll;
        }
        if let Some(log) = self.exchange.run(&self.shared, &self.pool, purpose).await? {
            signals.raise(WakeReason::Room);
            self.act_on_log(&log);
        }
        Ok(())
    }
}
