//! The memory store as the scheduler calls it, and its timer task.

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;
use jiff::Timestamp;

use super::book::Book;
use super::ledger::MemoryLedger;
use super::time::Now;
use crate::clock::alarm::{self, or_never};
use crate::clock::wall::Clock;
use crate::host::lifetime::Lifetime;
use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::info::{JobInfo, Overview, TriggerInfo};
use crate::scheduler::job::key::JobKey;
use crate::scheduler::job::spec::JobSpec;
use crate::scheduler::query::{Query, Scope};
use crate::scheduler::report::Reporter;
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::live::{Flag, Run, StopReason};
use crate::scheduler::run::record::{FailedRun, RunRecord};
use crate::scheduler::run::request::{RunHandle, RunRequest};
use crate::scheduler::runner::ledger::Ledger;
use crate::scheduler::runner::pool::Runner;
use crate::scheduler::store::backend::{Backend, Put, Stage, Target};
use crate::scheduler::trigger::builder::Trigger;

#[derive(Clone)]
pub(crate) struct MemoryStore {
    pub(crate) runner: Arc<Runner>,
    ledger: Arc<MemoryLedger>,
}

impl MemoryStore {
    /// An empty store, and the runner that every store of this scheduler shares.
    pub(crate) fn new(clock: Clock, lifetime: Lifetime) -> Self {
        let reporter = Arc::<Reporter>::default();
        let ledger = Arc::new(MemoryLedger::new(
            clock.clone(),
            lifetime.clone(),
            reporter.clone(),
        ));
        let runner = Arc::new(Runner::new(clock, lifetime, reporter, ledger.clone()));
        Self { runner, ledger }
    }

    pub(crate) fn has_job(&self, key: &JobKey) -> bool {
        self.ledger.state.lock().book.slots.by_key.contains_key(key)
    }

    /// Keeps a job whose service has stopped, and starts none of its runs until it is added again.
    pub(crate) fn orphan(&self, job: &JobKey) {
        _ = self.write_unless_stopping(|Book { slots, .. }, _| {
            let job = slots.job_mut(slots.find_job(job)?);
            job.is_orphaned = job.definition.has_service;
            Ok(())
        });
    }

    /// Removes the job, unless a service has taken it up again.
    pub(crate) fn remove_orphan(&self, job: &JobKey) {
        _ = self.write_unless_stopping(|book, now| {
            if book.slots.job(book.slots.find_job(job)?).is_orphaned {
                self.remove(book, job, now)?;
            }
            Ok(())
        });
    }

    fn read<T>(&self, read: impl FnOnce(&Book, Now) -> T) -> T {
        read(&self.ledger.state.lock().book, self.ledger.now())
    }

    /// Changes the book, then acts on what the change made due or ready.
    fn write<T>(&self, change: impl FnOnce(&mut Book, Now) -> Result<T>) -> Result<T> {
        let mut state = self.ledger.state.lock();
        if state.is_abandoned {
            return Err(SchedulerError::ShutDown);
        }
        let result = change(&mut state.book, self.ledger.now());
        self.ledger.wake_timer_if_late(&mut state);
        let ready = state.take_ready();
        drop(state);
        self.runner.submit(ready);
        result
    }

    /// Like `write`, but refused during shutdown, which would throw new runs away and leaves jobs
    /// as they are, so that their history can be read afterwards.
    fn write_unless_stopping<T>(
        &self,
        change: impl FnOnce(&mut Book, Now) -> Result<T>,
    ) -> Result<T> {
        self.write(|book, now| match self.ledger.lifetime.is_stopping() {
            true => Err(SchedulerError::ShutDown),
            false => change(book, now),
        })
    }

    fn remove(&self, book: &mut Book, job: &JobKey, now: Now) -> Result {
        book.remove_job(job, now)?;
        self.runner.forget_job(job);
        Ok(())
    }

    async fn keep_time(self) {
        let ledger = &self.ledger;
        while !ledger.lifetime.is_stopping() {
            let [wall, steady] = self.fire_due();
            let steady = steady.map(|time| ledger.epoch().instant(time));
            tokio::select! {
                biased;
                () = ledger.due_sooner.notified() => {}
                () = or_never(wall.map(|time| ledger.clock.sleep_until(time))) => {}
                () = or_never(steady.map(alarm::sleep_until)) => {}
            }
            // Alarms that are past take nothing from the task's budget.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Gives the times to wake at next.
    fn fire_due(&self) -> [Option<Timestamp>; 2] {
        let mut state = self.ledger.state.lock();
        let ready = self.ledger.fire(&mut state);
        let is_behind = self.ledger.is_behind();
        let awaited = if is_behind {
            [None; 2]
        } else {
            state.first_due()
        };
        state.awaited = awaited;
        drop(state);
        self.runner.submit(ready);
        if is_behind {
            self.runner.catch_up();
        }
        awaited
    }

    fn running(&self, wanted: impl Fn(&Run) -> bool) -> Vec<Arc<Run>> {
        let is_going = |run: &Run| run.is(Flag::Started) && !run.is(Flag::Ended);
        self.runner
            .admitted(|run| run.ticket.id.is_in_memory() && is_going(run) && wanted(run))
    }

    /// Moves the runs that are going out of the counts of those that wait.
    fn count_running(&self, jobs: &mut [JobInfo]) {
        let busy = jobs.iter_mut().filter(|job| job.waiting > 0);
        let mut busy: HashMap<_, _> = busy.map(|job| (job.key.clone(), job)).collect();
        if busy.is_empty() {
            return;
        }
        for run in self.running(|run| busy.contains_key(&run.job().key)) {
            if let Some(job) = busy.get_mut(&run.job().key) {
                job.running += 1;
                job.waiting = job.waiting.saturating_sub(1);
            }
        }
    }
}

#[async_trait]
impl Backend for MemoryStore {
    async fn start(&self) -> Result {
        let timer = self.runner.runtime().spawn(self.clone().keep_time());
        self.ledger.state.lock().timer = Some(timer.abort_handle());
        Ok(())
    }

    fn advance(&self, stage: Stage) {
        _ = self.write(|book, now| {
            book.advance(stage, now);
            Ok(())
        });
    }

    async fn close(&self) -> Result {
        Ok(())
    }

    fn abandon(&self) {
        let mut state = self.ledger.state.lock();
        if std::mem::replace(&mut state.is_abandoned, true) {
            return;
        }
        if let Some(timer) = state.timer.take() {
            timer.abort();
        }
        state.book.begin_closing(self.ledger.now());
        state.book.log_discarded();
        let jobs = state.book.slots.jobs.iter_mut();
        let _dropped_after_unlock: Vec<_> =
            jobs.filter_map(|(_, job)| job.handler.take()).collect();
        drop(state);
    }

    async fn put_job(&self, mut job: JobSpec, put: Put) -> Result {
        if let Some(name) = &job.definition.settings.handler {
            let handler = self.runner.toolkit.handlers.require("handler", name);
            job.handler =
                Some(handler.map_err(|problem| SchedulerError::invalid(job.key(), problem))?);
        }
        let (key, limit) = (job.key().clone(), job.definition.settings.max_concurrency);
        self.write(|book, now| {
            let old = book
                .slots
                .by_key
                .get(&key)
                .map(|&id| &book.slots.job(id).definition);
            let has_changed = old.is_some_and(|old| old.settings.max_concurrency != limit);
            book.put_job(job, put, now)?;
            self.runner.set_job_limit(&key, limit, has_changed);
            Ok(())
        })
    }

    async fn remove_job(&self, job: &JobKey) -> Result {
        self.write(|book, now| self.remove(book, job, now))
    }

    fn withdraw(&self, job: &JobKey) {
        _ = self.write_unless_stopping(|book, now| self.remove(book, job, now));
    }

    async fn put_trigger(&self, job: &JobKey, trigger: Trigger, put: Put) -> Result {
        self.write(|book, now| book.put_trigger(job, trigger, put, now))
    }

    async fn remove_trigger(&self, job: &JobKey, name: &str) -> Result {
        self.write(|Book { slots, .. }, _| {
            slots
                .find_trigger(job, name)
                .map(|id| slots.remove_trigger(id))
        })
    }

    async fn set_paused(&self, scope: &Scope, paused: bool) -> Result {
        self.write(|book, _| book.set_paused(scope, paused))
    }

    async fn enqueue(&self, requests: Vec<RunRequest>) -> Result<Vec<RunHandle>> {
        self.write_unless_stopping(|Book { slots, runs, .. }, now| {
            runs.enqueue(slots, requests, now)
        })
    }

    async fn interrupt(&self, target: Target) -> Result<usize> {
        let runs = match &target {
            Target::Job(job) => {
                self.read(|book, _| book.slots.find_job(job))?;
                self.running(|run| run.job().key == *job)
            }
            Target::Run(id) => self.running(|run| run.ticket.id == *id),
        };
        runs.iter()
            .for_each(|run| run.interrupt(StopReason::Interrupt));
        Ok(runs.len())
    }

    async fn retry(&self, run: RunId) -> Result<RunHandle> {
        self.write_unless_stopping(|Book { slots, runs, .. }, now| runs.retry(slots, run, now))
    }

    async fn discard(&self, run: RunId) -> Result {
        let failed = self.write(|book, _| Ok(book.runs.archive.failed.remove(&run)))?;
        failed.map(drop).ok_or(SchedulerError::UnknownRun(run))
    }

    async fn jobs(&self, query: &Query) -> Result<Vec<JobInfo>> {
        let mut jobs = self.read(|book, now| book.jobs(query, now));
        self.count_running(&mut jobs);
        Ok(jobs)
    }

    async fn job(&self, job: &JobKey) -> Result<Option<JobInfo>> {
        let mut job =
            self.read(|book, now| Some(book.job_info(book.slots.find_job(job).ok()?, now)));
        self.count_running(job.as_mut_slice());
        Ok(job)
    }

    async fn triggers(&self, job: &JobKey, query: &Query) -> Result<Vec<TriggerInfo>> {
        self.read(|book, now| book.triggers(job, query, now))
    }

    async fn trigger(&self, job: &JobKey, name: &str) -> Result<Option<TriggerInfo>> {
        Ok(self.read(|book, now| {
            Some(book.trigger_info(book.slots.find_trigger(job, name).ok()?, now))
        }))
    }

    async fn history(&self, job: &JobKey) -> Result<Vec<RunRecord>> {
        self.read(|book, _| book.history(job))
    }

    async fn failed_runs(&self, query: &Query, before: Option<RunId>) -> Result<Vec<FailedRun>> {
        Ok(self.read(|book, _| book.failed_runs(query, before)))
    }

    async fn overview(&self) -> Result<Overview> {
        let mut overview = self.read(Book::overview);
        overview.running = self.running(|_| true).len() as u64;
        overview.waiting = overview.waiting.saturating_sub(overview.running);
        Ok(overview)
    }
}
