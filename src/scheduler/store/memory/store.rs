//! The memory store as the scheduler and the executor call it, and its timer task.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::task::AbortHandle;

use super::relations::RunRelations;
use super::sets::Sets;
use super::state::{ExecutorCommand, MemoryState};
use super::time::Now;
use super::timetable::MAX_GROUP;
use crate::clock::alarm::{self, or_never};
use crate::clock::stopwatch::Stopwatch;
use crate::host::error::drop_contained;
use crate::scheduler::executor::attempt::Attempt;
use crate::scheduler::executor::shared::Executor;
use crate::scheduler::executor::source::{RunSource, Settlement, Start};
use crate::scheduler::model::{
    FailureGroup, JobInfo, JobKey, Outcome, Overview, PartitionInfo, Query, Result, Retention,
    RunId, RunInfo, RunRecord, RunRequest, RunState, SchedulerError, Scope, Trigger, TriggerInfo,
    ValueKey, Values,
};
use crate::scheduler::rules::after::PredecessorState;
use crate::scheduler::rules::command::Command;
use crate::scheduler::rules::declare::Put;
use crate::scheduler::store::backend::{
    Backend, CommandResult, Detail, HostStage, NewJob, Receipt,
};

/// While busy workers fire due ticks themselves, the timer task checks only this often.
const BURST_CHECK: Duration = Duration::from_millis(1);

pub(crate) struct MemoryStore {
    me: Weak<Self>,
    executor: Arc<Executor>,
    locked: Mutex<Locked>,
    /// Started on first use, which is inside the runtime, so that it follows tokio's paused time.
    stopwatch: OnceLock<Stopwatch>,
    due_sooner: Notify,
    sets: Sets,
}

struct Locked {
    state: MemoryState,
    timer: Option<AbortHandle>,
    /// What the timer task sleeps until, on each clock.
    awaited: [Option<Timestamp>; 2],
    is_abandoned: bool,
}

impl MemoryStore {
    pub(crate) fn new(executor: &Arc<Executor>) -> Arc<Self> {
        Arc::new_cyclic(|me: &Weak<Self>| {
            executor.add_source(true, me.clone());
            Self {
                me: me.clone(),
                executor: executor.clone(),
                locked: Mutex::new(Locked {
                    state: MemoryState::new(executor.reporter.clone()),
                    timer: None,
                    awaited: [None; 2],
                    is_abandoned: false,
                }),
                stopwatch: OnceLock::new(),
                due_sooner: Notify::new(),
                sets: Sets::default(),
            }
        })
    }

    pub(crate) fn has_job(&self, key: &JobKey) -> bool {
        self.locked.lock().state.jobs.by_key.contains_key(key)
    }

    pub(crate) fn job_keys(&self) -> Vec<JobKey> {
        self.locked
            .lock()
            .state
            .jobs
            .by_key
            .keys()
            .cloned()
            .collect()
    }

    /// Keeps a job whose service has stopped, and starts none of its runs until it is added again.
    pub(crate) fn orphan(&self, job: &JobKey) {
        _ = self.write_unless_stopping(|state, now| {
            let id = state.jobs.find(job)?;
            state.set_orphaned(id, state.jobs.by_id[id].definition.has_service, now);
            Ok(())
        });
    }

    /// Removes the job, unless a service has added it again.
    pub(crate) fn remove_orphan(&self, job: &JobKey) {
        _ = self.write_unless_stopping(|state, now| {
            match state.jobs.by_id[state.jobs.find(job)?].is_orphaned {
                true => state.remove_job(job, now),
                false => Ok(()),
            }
        });
    }

    pub(crate) fn mirror_pauses(&self, all: bool, groups: Vec<String>) {
        _ = self.write(|state, now| state.mirror_pauses(all, groups, now));
    }

    fn stopwatch(&self) -> Stopwatch {
        *self.stopwatch.get_or_init(Stopwatch::start)
    }

    fn now(&self) -> Now {
        Now {
            monotonic: self.stopwatch().timestamp(),
            wall: self.executor.clock.now(),
        }
    }

    fn read<T>(&self, read: impl FnOnce(&mut MemoryState, Now) -> T) -> T {
        let (state, now) = (&mut self.locked.lock().state, self.now());
        state.finished.prune(now.monotonic);
        read(state, now)
    }

    fn read_relations<T: Default>(&self, run: RunId, read: impl FnOnce(&RunRelations) -> T) -> T {
        let relations =
            |state: &mut MemoryState, _| state.unfinished.get(run)?.relations.as_deref().map(read);
        self.read(relations).unwrap_or_default()
    }

    /// Makes a change under the lock. Then passes newly ready runs to the executor, and wakes the timer
    /// task if something is now due sooner.
    fn change<T>(&self, change: impl FnOnce(&mut Locked, Now) -> T) -> T {
        let mut locked = self.locked.lock();
        let now = self.now();
        locked.state.is_limited = self.executor.limit().0.is_some();
        if self.executor.lifetime.is_stopping() {
            locked.state.close(now);
        }
        let result = change(&mut locked, now);
        locked.state.tell_dependents(now);
        locked.state.review_partitions(now);
        self.instruct_executor(&mut locked.state);
        let first_due = locked.state.first_due();
        let is_sooner = |(due, awaited): (Option<Timestamp>, Option<Timestamp>)| {
            due.is_some_and(|due| awaited.is_none_or(|awaited| due < awaited))
        };
        if first_due.into_iter().zip(locked.awaited).any(is_sooner) {
            locked.awaited = first_due;
            self.due_sooner.notify_one();
        }
        let retired = std::mem::take(&mut locked.state.retired);
        drop(locked);
        retired.into_iter().for_each(drop_contained);
        result
    }

    fn instruct_executor(
        &self,
        MemoryState {
            outbox,
            started,
            jobs,
            ..
        }: &mut MemoryState,
    ) {
        if outbox.is_empty() && started.is_empty() {
            return;
        }
        self.executor.change(|executor| {
            for order in outbox.drain(..) {
                match order {
                    ExecutorCommand::Offer(job, run) => {
                        let job = jobs.by_id.get(job).into_iter();
                        job.for_each(|job| executor.admission.push(job.limits(), run));
                    }
                    ExecutorCommand::Withdraw(job, run) => executor.admission.remove(&job, run),
                }
            }
            (started.drain(..)).for_each(|start| executor.start_unlimited(start));
        });
        outbox.shrink_to(2 * MAX_GROUP);
        started.shrink_to(2 * MAX_GROUP);
    }

    /// Makes a change that a caller asks for. A refused closure is dropped only after the lock is
    /// released.
    fn write<T>(&self, change: impl FnOnce(&mut MemoryState, Now) -> Result<T>) -> Result<T> {
        let mut change = Some(change);
        self.change(
            |locked, now| match change.take_if(|_| !locked.is_abandoned) {
                Some(change) => change(&mut locked.state, now),
                None => Err(SchedulerError::ShutDown),
            },
        )
    }

    /// Like `write`, but refused during shutdown. New runs would only be discarded then, and jobs are
    /// left in place so that their history can be read afterwards.
    fn write_unless_stopping<T>(
        &self,
        change: impl FnOnce(&mut MemoryState, Now) -> Result<T>,
    ) -> Result<T> {
        self.write(|state, now| match state.is_closing {
            true => Err(SchedulerError::ShutDown),
            false => change(state, now),
        })
    }

    async fn keep_time(self: Arc<Self>) {
        while !self.executor.lifetime.is_stopping() {
            if self.executor.is_busy(MAX_GROUP) {
                tokio::time::sleep(BURST_CHECK).await;
            }
            let (has_more, [wall, monotonic]) = self.change(|locked, now| {
                let has_more = !locked.state.is_closing && locked.state.fire_due(now);
                locked.awaited = locked.state.first_due();
                (has_more, locked.awaited)
            });
            if has_more {
                tokio::task::yield_now().await;
                continue;
            }
            let monotonic = monotonic.map(|time| self.stopwatch().instant_of(time));
            tokio::select! {
                biased;
                () = self.due_sooner.notified() => {}
                () = or_never(wall.map(|time| self.executor.clock.sleep_until(time))) => {}
                () = or_never(monotonic.map(alarm::sleep_until)) => {}
            }
            // An alarm that is already due uses none of tokio's coop budget, so this loop might never
            // yield.
            tokio::task::coop::consume_budget().await;
        }
    }
}

impl RunSource for MemoryStore {
    fn start(&self, run: RunId) -> Option<Start> {
        self.change(|locked, now| locked.state.start(run, now))
    }

    fn settle(
        &self,
        results: &mut dyn Iterator<Item = Settlement<'_>>,
        ticks: Option<&mut Vec<Start>>,
    ) {
        self.change(|Locked { state, timer, .. }, now| {
            results.for_each(|(attempt, result)| state.settle(attempt, result, now));
            if let Some(ticks) = ticks.filter(|_| timer.is_some() && !state.is_closing) {
                state.fire_due(now);
                ticks.append(&mut state.started);
            }
        });
    }
}

#[async_trait]
impl Backend for MemoryStore {
    async fn start(&self) -> Result {
        let timer = |me: Arc<Self>| self.executor.runtime().spawn(me.keep_time());
        self.locked.lock().timer = self.me.upgrade().map(|me| timer(me).abort_handle());
        Ok(())
    }

    fn advance(&self, stage: HostStage) {
        self.change(|locked, now| locked.state.advance(stage, now));
    }

    async fn close(&self) -> Result {
        Ok(())
    }

    fn abandon(&self) {
        self.change(|locked, now| {
            if std::mem::replace(&mut locked.is_abandoned, true) {
                return;
            }
            locked.timer.take().inspect(|timer| timer.abort());
            let state = &mut locked.state;
            state.close(now);
            state.log_discarded();
            let jobs = state.jobs.by_id.values_mut();
            (state.retired).extend(jobs.filter_map(|job| job.handler.take()));
        });
    }

    fn attempts(&self) -> Vec<Arc<Attempt>> {
        let attempts = &self.locked.lock().state.attempts;
        // Stop at the last entry: a slab's iterator scans its whole capacity, which a burst can make
        // large.
        let attempts = attempts.iter().take(attempts.len());
        attempts.map(|(_, attempt)| attempt.clone()).collect()
    }

    fn set_retention(&self, retention: Retention) {
        let state = &mut self.locked.lock().state;
        state.finished.retention = retention;
        state.archive.set_length(retention.max_history);
    }

    async fn put_job(&self, mut job: NewJob, put: Put) -> Result {
        if let Some(name) = &job.definition.settings.handler {
            let handler = self
                .executor
                .registrations
                .handlers
                .require("handler", name);
            let unknown = |problem| SchedulerError::invalid(&job.definition.key, problem);
            job.handler = Some(handler.map_err(unknown)?);
        }
        self.write(|state, now| state.put_job(job, put, now))
    }

    async fn remove_job(&self, job: &JobKey) -> Result {
        self.write(|state, now| state.remove_job(job, now))
    }

    fn withdraw(&self, job: &JobKey) {
        _ = self.write_unless_stopping(|state, now| state.remove_job(job, now));
    }

    async fn put_trigger(&self, job: &JobKey, trigger: Trigger, put: Put) -> Result {
        self.write(|state, now| state.put_trigger(job, trigger, put, now))
    }

    async fn remove_trigger(&self, job: &JobKey, name: &str) -> Result {
        self.write(|MemoryState { jobs, .. }, _| {
            (jobs.find_trigger(job, name)).map(|id| jobs.remove_trigger(id))
        })
    }

    async fn set_paused(&self, scope: &Scope, paused: bool) -> Result {
        self.write(|state, now| state.set_paused(scope, paused, now))
    }

    async fn waits_for_start_up(&self, run: RunId) -> Result<bool> {
        let state = &self.locked.lock().state;
        let job = (state.unfinished.get(run)).and_then(|entry| state.jobs.by_id.get(entry.job));
        Ok(job.is_some_and(|job| !state.jobs.has_reached(HostStage::Open, job)))
    }

    async fn enqueue(&self, requests: Vec<RunRequest>) -> Result<Vec<Receipt>> {
        self.write_unless_stopping(|state, now| state.enqueue(requests, now))
    }

    async fn command(
        &self,
        runs: &[RunId],
        command: Command,
        only: Option<RunState>,
    ) -> Result<Vec<CommandResult>> {
        let change = |state: &mut MemoryState, now| {
            let results = runs
                .iter()
                .map(|&run| state.command(run, command, only, now));
            Ok(results.collect())
        };
        match command {
            Command::Cancel(_) | Command::Discard => {
                self.change(|it, now| change(&mut it.state, now))
            }
            _ => self.write_unless_stopping(change),
        }
    }

    async fn outcome(&self, run: RunId) -> Result<Outcome> {
        let outcome = self.read(|state, _| match state.unfinished.get_mut(run) {
            Some(entry) => entry.receipt().outcome,
            None => {
                let outcome = state.finished.by_id.get(&run)?.outcome.clone();
                Some(Arc::new(SetOnce::new_with(Some(outcome))))
            }
        });
        let outcome = outcome.ok_or(SchedulerError::UnknownRun(run))?;
        Ok(outcome.wait().await.clone())
    }

    async fn peek_outcome(&self, run: RunId) -> Option<Outcome> {
        self.read(
            |state, _| match (state.finished.by_id.get(&run), state.earlier(run)?) {
                (Some(finished), _) => Some(finished.outcome.clone()),
                (None, PredecessorState::Succeeded) => Some(Outcome::Succeeded),
                (None, PredecessorState::Gone) => Some(Outcome::Cancelled),
                _ => None,
            },
        )
    }

    async fn values(&self, run: RunId) -> Values {
        self.read_relations(run, |relations| relations.values.clone())
    }

    async fn keep(&self, attempt: &Attempt, value_key: ValueKey, json: String) -> Result {
        let state = &mut self.locked.lock().state;
        if let Some(entry) = state.unfinished.get_mut(attempt.run.id) {
            entry.keep(value_key, json);
        }
        Ok(())
    }

    async fn earlier_runs(&self, run: RunId) -> Result<Vec<RunId>> {
        Ok(self.read_relations(run, |relations| {
            let asked = relations.after.iter().filter(|it| it.gives_result);
            asked.map(|it| it.id).collect()
        }))
    }

    async fn jobs(&self, query: &Query) -> Result<Vec<JobInfo>> {
        Ok(self.read(|state, now| state.jobs(query, now)))
    }

    async fn job(&self, job: &JobKey) -> Result<Option<JobInfo>> {
        Ok(self.read(|state, now| Some(state.job_info(state.jobs.find(job).ok()?, now))))
    }

    async fn triggers(&self, job: &JobKey, query: &Query) -> Result<Vec<TriggerInfo>> {
        self.read(|state, now| state.triggers(job, query, now))
    }

    async fn trigger(&self, job: &JobKey, name: &str) -> Result<Option<TriggerInfo>> {
        Ok(self.read(|state, now| {
            Some(state.trigger_info(state.jobs.find_trigger(job, name).ok()?, now))
        }))
    }

    async fn history(&self, job: &JobKey) -> Result<Vec<RunRecord>> {
        self.read(|state, _| state.history(job))
    }

    async fn find_runs(&self, query: &Query, before: Option<RunId>) -> Result<Vec<RunId>> {
        Ok(self.read(|state, _| state.find_runs(query, before)))
    }

    async fn count_runs(&self, query: &Query, before: Option<RunId>) -> Result<u64> {
        Ok(self.read(|state, _| state.count_runs(query, before)))
    }

    async fn partitions(&self, query: &Query) -> Result<Vec<PartitionInfo>> {
        Ok(self.read(|state, now| state.list_partitions(query, now)))
    }

    async fn failures(&self, query: &Query, before: Option<RunId>) -> Result<Vec<FailureGroup>> {
        Ok(self.read(|state, _| state.failures(query, before)))
    }

    async fn add_member(&self, set: &str, member: &str, lifetime: Duration) -> Result {
        (self.sets).add(set, member, lifetime, self.executor.clock.now());
        Ok(())
    }

    async fn add_new_member(&self, set: &str, member: &str, lifetime: Duration) -> Result<bool> {
        Ok((self.sets).add_new(set, member, lifetime, self.executor.clock.now()))
    }

    async fn remove_member(&self, set: &str, member: &str) -> Result<bool> {
        Ok(self.sets.remove(set, member, self.executor.clock.now()))
    }

    async fn members(&self, set: &str) -> Result<Vec<String>> {
        Ok(self.sets.members(set, self.executor.clock.now()))
    }

    async fn runs(&self, runs: &[RunId], detail: Detail) -> Result<Vec<RunInfo>> {
        Ok(self.read(|state, now| {
            let found = runs
                .iter()
                .filter_map(|&run| state.run_info(run, detail, now));
            found.collect()
        }))
    }

    async fn overview(&self) -> Result<Overview> {
        Ok(self.read(|state, now| state.overview(now)))
    }
}
