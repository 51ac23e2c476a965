//! The runs that this node has claimed, from the claim until their endings are written.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::catalog::Catalog;
use super::lease::Lease;
use super::signals::{Signals, WakeReason};
use super::starts::Starts;
use crate::scheduler::executor::attempt::Attempt;
use crate::scheduler::executor::context::Handler;
use crate::scheduler::executor::shared::Executor;
use crate::scheduler::executor::source::{RunSource, Settlement, Start};
use crate::scheduler::model::{
    AttemptResult, Ending, Input, JobDefinition, Outcome, PartitionKey, Progress, RunId,
    SavedChanges, StopReason,
};
use crate::scheduler::rules::admit::{Candidate, JobLimits, SlotKind};
use crate::scheduler::rules::fetch::{self, Load, Rank};
use crate::scheduler::store::sql::tables::claim::ClaimedRun;
use crate::scheduler::store::sql::tables::run::RunRow;

/// A claimed run that has not begun within this time is put back in its queue, for other nodes.
const MAX_WAIT: Duration = Duration::from_millis(250);

/// A claimed run that this node is done with.
pub(crate) struct EndedClaim {
    pub(crate) row: Box<RunRow>,
    pub(crate) result: AttemptResult,
}

impl EndedClaim {
    /// Whether the attempt did not begin, was cancelled or was lost, so the run may be queued again.
    pub(crate) fn goes_back(&self) -> bool {
        (self.result.ending()).is_none_or(|it| it.outcome == Outcome::Cancelled)
    }
}

/// The runs of one job that a claim returned.
pub(crate) struct ClaimedBatch {
    pub(crate) definition: Arc<JobDefinition>,
    pub(crate) runs: Vec<ClaimedRun>,
}

/// A claimed run that has not begun.
pub(crate) struct Fetched {
    pub(crate) row: Box<RunRow>,
    /// Decoded only when the run begins, which saves the worker time and memory.
    input: Option<String>,
    since: Instant,
}

impl ClaimedBatch {
    pub(crate) fn of(definition: &Arc<JobDefinition>) -> Self {
        let (definition, runs) = (definition.clone(), Vec::new());
        Self { definition, runs }
    }
}

pub(crate) struct ClaimedRuns {
    state: Mutex<ClaimedState>,
    executor: Arc<Executor>,
    catalog: Arc<Catalog>,
    lease: Arc<Lease>,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct ClaimedState {
    fetched: HashMap<i64, Fetched>,
    /// Keyed by the attempt's address, since a node that has rejoined may have claimed a run twice.
    running: HashMap<usize, (Box<RunRow>, Arc<Attempt>)>,
    ended: Vec<EndedClaim>,
    /// The jobs of the claimed runs, updated with the data saved by runs that have ended on this node.
    jobs: HashMap<i64, Arc<JobDefinition>>,
    /// The job data saved by the runs in `ended`, which a claim does not find in the database yet.
    unsaved: HashMap<i64, SavedChanges>,
    /// When each partition's snooze on this node ends. Some of its runs may have been claimed already.
    holds: HashMap<(i64, PartitionKey), Instant>,
    /// The progress last written to the database for each running attempt.
    reported: HashMap<usize, Progress>,
    /// Counts of the runs that have begun and ended since the last claim.
    lately: Load,
    is_abandoned: bool,
}

fn address(attempt: &Attempt) -> usize {
    std::ptr::from_ref(attempt).addr()
}

fn candidate(row: &RunRow) -> Candidate {
    Candidate {
        id: row.run.id,
        priority: row.run.urgency(),
        pool: SlotKind::Bounded,
        turn: None,
    }
}

fn decode_input(input: Option<String>, is_large: bool) -> anyhow::Result<Input> {
    anyhow::ensure!(input.is_some() || !is_large, "it is missing");
    Ok(Input::decode(input.as_deref())?)
}

impl ClaimedRuns {
    pub(super) fn new(
        executor: &Arc<Executor>,
        catalog: &Arc<Catalog>,
        lease: &Arc<Lease>,
        signals: &Arc<Signals>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|me: &Weak<Self>| {
            executor.add_source(false, me.clone());
            Self {
                state: Mutex::default(),
                executor: executor.clone(),
                catalog: catalog.clone(),
                lease: lease.clone(),
                signals: signals.clone(),
            }
        })
    }

    /// The node's current load, with the runs that have begun and ended since the last call.
    pub(crate) fn take_load(&self) -> Load {
        let state = &mut *self.state.lock();
        let mut load = std::mem::take(&mut state.lately);
        load.limit = self.executor.limit();
        for Fetched { row, .. } in state.fetched.values() {
            let job = load.jobs.entry(row.job).or_default();
            (job.claimed, job.bytes) = (job.claimed + 1, job.bytes + row.size);
            match row.claim {
                Some(claim) if claim.has_begun => job.slotted += 1,
                _ => job.ahead += 1,
            }
            load.has_suspect |= Rank::of(&row.run) == Rank::Suspect;
        }
        for (id, job) in load.jobs.iter_mut().filter(|(_, job)| job.claimed > 0) {
            if let Some(name) = &state.jobs[id].settings.throttle {
                load.throttles.entry(name.clone()).or_default().waiting += job.claimed;
                (job.slotted, job.ahead) = (0, 0);
            }
        }
        self.executor.inspect(|executor| {
            for (row, _) in state.running.values() {
                let job = load.jobs.entry(row.job).or_default();
                job.claimed += 1;
                if !executor.has_lent(row.run.id) {
                    (job.slotted, job.bytes) = (job.slotted + 1, job.bytes + row.size);
                }
                load.has_suspect |= Rank::of(&row.run) == Rank::Suspect;
            }
        });
        (state.jobs).retain(|job, _| load.jobs.get(job).is_some_and(|it| it.claimed > 0));
        state.holds.retain(|_, until| *until > Instant::now());
        load
    }

    /// Stores newly claimed runs, and offers them to the executor.
    pub(crate) fn receive(&self, deliveries: Vec<(i64, ClaimedBatch)>) {
        let (state, since) = (&mut *self.state.lock(), Instant::now());
        self.executor.change(|executor| {
            for (job, mut delivery) in deliveries {
                if let Some(unsaved) = state.unsaved.get(&job) {
                    unsaved.apply_to(&mut Arc::make_mut(&mut delivery.definition).saved);
                }
                let JobDefinition { key, settings, .. } = &*delivery.definition;
                let limits = JobLimits {
                    key,
                    is_stored: true,
                    max_concurrency: settings.max_concurrency,
                    throttle: settings.throttle.as_deref(),
                };
                let runs = delivery.runs.iter().map(|(row, _)| candidate(row));
                executor.admission.push(limits, runs);
                let fetched = |(row, input): ClaimedRun| (row.id(), Fetched { row, input, since });
                state.fetched.extend(delivery.runs.into_iter().map(fetched));
                state.jobs.insert(job, delivery.definition);
            }
        });
    }

    pub(crate) fn add_ended(&self, ended: impl IntoIterator<Item = EndedClaim>) {
        self.state.lock().ended.extend(ended);
        self.signals.raise(WakeReason::Room);
    }

    /// Takes the ended runs. The caller must write them before the next claim.
    pub(crate) fn take_ended(&self) -> Vec<EndedClaim> {
        let mut state = self.state.lock();
        state.unsaved.clear();
        let ended = std::mem::take(&mut state.ended);
        if state.is_abandoned {
            Vec::new()
        } else {
            ended
        }
    }

    /// Stops any more endings being written. Aborting the worker takes effect only at its next await.
    pub(crate) fn abandon(&self) {
        self.state.lock().is_abandoned = true;
        self.give_back(|_, _| true);
    }

    /// Releases the claim on each run that has not begun and that `wanted` selects.
    pub(crate) fn give_back(&self, wanted: impl Fn(&Fetched, &JobDefinition) -> bool) {
        let state = &mut *self.state.lock();
        let picked = (state.fetched).extract_if(|_, it| wanted(it, &state.jobs[&it.row.job]));
        let rows = Vec::from_iter(picked.map(|(_, fetched)| fetched.row));
        if rows.is_empty() {
            return;
        }
        self.executor.change(|executor| {
            for row in rows {
                (executor.admission).remove(&state.jobs[&row.job].key, candidate(&row));
                let result = AttemptResult::NotBegun;
                state.ended.push(EndedClaim { row, result });
            }
        });
        self.signals.raise(WakeReason::Room);
    }

    /// Releases the runs that have waited too long, or that a throttle refuses and that may not wait.
    pub(crate) fn give_back_stale(&self) {
        let now = Instant::now();
        self.give_back(|fetched, job| {
            let may_wait = || fetch::may_wait(&job.settings, fetched.row.run.partition.is_some());
            let throttle = (job.settings.throttle.as_deref()).filter(|_| !may_wait());
            let priority = fetched.row.run.urgency();
            let refuses = |name| {
                self.executor
                    .inspect(|it| it.admission.refuses(name, priority))
            };
            now > fetched.since + MAX_WAIT || throttle.is_some_and(refuses)
        });
    }

    /// Interrupts the listed runs that this node is running, and releases those that have not begun.
    pub(crate) fn interrupt(&self, runs: &[i64]) {
        if runs.is_empty() {
            return;
        }
        let runs = HashSet::from_iter(runs.iter().copied());
        self.give_back(|fetched, _| runs.contains(&fetched.row.id()));
        for attempt in self.attempts() {
            if runs.contains(&(attempt.run.id.number() as i64)) {
                attempt.interrupt(StopReason::Interrupt);
            }
        }
    }

    /// Asks every run to stop, as at shutdown, so that it is queued again.
    pub(crate) fn cut_off(&self, deadline: Instant) -> Vec<Arc<Attempt>> {
        self.give_back(|_, _| true);
        let attempts = self.attempts();
        (attempts.iter()).for_each(|it| it.ask_to_stop(StopReason::Shutdown, deadline));
        attempts
    }

    pub(crate) fn attempts(&self) -> Vec<Arc<Attempt>> {
        let state = self.state.lock();
        state.running.values().map(|(_, it)| it.clone()).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        let state = self.state.lock();
        state.fetched.is_empty() && state.running.is_empty()
    }

    /// The jobs of the runs that have not begun.
    pub(crate) fn fetched_jobs(&self) -> HashSet<i64> {
        (self.state.lock().fetched.values().map(|it| it.row.job)).collect()
    }

    pub(crate) fn starts(&self) -> Starts {
        let state = self.state.lock();
        let since = |row: &RunRow| row.claim.map(|claim| claim.since);
        let running = state.running.values();
        let running =
            running.map(|(row, it)| (row, (it.started_at().or(since(row)), it.progress())));
        let ended = state.ended.iter();
        let ended = ended.map(|it| (&it.row, (it.result.ending().map(|it| it.started_at), None)));
        let fetched = state.fetched.values().map(|it| (&it.row, (None, None)));
        let all = ended.chain(running).chain(fetched);
        Starts(
            all.map(|(row, start)| ((row.id(), row.node()), start))
                .collect(),
        )
    }

    /// The running runs whose start or latest progress is not in the database yet. Each change is
    /// returned once. With `is_unsure` (the last write may have failed), all running runs are
    /// returned.
    pub(crate) fn take_reports(&self, is_unsure: bool) -> Vec<(RunRow, Option<Progress>)> {
        let ClaimedState {
            running, reported, ..
        } = &mut *self.state.lock();
        let report = |(address, (row, attempt)): (&usize, &mut (Box<RunRow>, Arc<Attempt>))| {
            let (claim, progress) = (row.claim.as_mut()?, attempt.progress());
            let has_moved = progress.is_some_and(|now| reported.insert(*address, now) != Some(now));
            if claim.has_begun && !has_moved && !is_unsure {
                return None;
            }
            (claim.since, claim.has_begun) = (attempt.started_at()?, true);
            Some((RunRow::clone(row), progress))
        };
        running.iter_mut().filter_map(report).collect()
    }

    /// `None` once the attempt has been settled.
    pub(crate) fn row_of(&self, attempt: &Attempt) -> Option<RunRow> {
        Some(RunRow::clone(
            &self.state.lock().running.get(&address(attempt))?.0,
        ))
    }

    fn handler(&self, job: &JobDefinition) -> Option<Handler> {
        match &job.settings.handler {
            Some(name) => self.executor.registrations.handlers.get(name),
            None => self.catalog.get(&job.key)?.code.clone(),
        }
    }
}

impl RunSource for ClaimedRuns {
    fn start(&self, run: RunId) -> Option<Start> {
        let (id, mut locked) = (run.number() as i64, self.state.lock());
        let fetched = locked.fetched.get(&id)?;
        let (input, since, is_large) =
            (fetched.input.clone(), fetched.since, fetched.row.is_large());
        let input = MutexGuard::unlocked(&mut locked, || decode_input(input, is_large));
        let state = &mut *locked;
        // While the lock was released, the run may have begun, or been released and even claimed again.
        let row = match state.fetched.entry(id) {
            Entry::Occupied(fetched) if fetched.get().since == since => fetched.remove().row,
            _ => return None,
        };
        let job = state.jobs[&row.job].clone();
        let has_lease = row.node().is_some_and(|node| self.lease.is_held_as(node));
        let hold = (row.run.partition.clone()).and_then(|key| state.holds.get(&(row.job, key)));
        let is_held = hold.is_some_and(|&until| until > Instant::now());
        let may_start = has_lease && !is_held && !self.executor.lifetime.is_stopping();
        let Some(handler) = may_start.then(|| self.handler(&job)).flatten() else {
            let result = AttemptResult::NotBegun;
            state.ended.push(EndedClaim { row, result });
            self.signals.raise(WakeReason::Room);
            return None;
        };
        let input = match input {
            Ok(input) => input,
            Err(error) => {
                let failure = Outcome::Failed(format!("its data cannot be read: {error}"));
                let (ending, run) = (
                    Ending::bare(failure, self.executor.clock.now()),
                    row.run.clone(),
                );
                let result = AttemptResult::Ended(ending.clone());
                state.ended.push(EndedClaim { row, result });
                drop(locked);
                self.executor.reporter.ended(&job.key, &run, &ending, None);
                self.signals.raise(WakeReason::Room);
                return None;
            }
        };
        if let Some(name) = &job.settings.throttle {
            (state.lately.throttles.entry(name.clone()).or_default()).begun += 1;
            self.signals.raise(WakeReason::Room);
        }
        let attempt = Arc::new(Attempt::new(row.run.clone(), job, input));
        (state.running).insert(address(&attempt), (row, attempt.clone()));
        Some(Start { attempt, handler })
    }

    fn settle(
        &self,
        results: &mut dyn Iterator<Item = Settlement<'_>>,
        _: Option<&mut Vec<Start>>,
    ) {
        let state = &mut *self.state.lock();
        for (attempt, result) in results {
            let Some((row, _)) = state.running.remove(&address(attempt)) else {
                continue;
            };
            state.reported.remove(&address(attempt));
            if let AttemptResult::Ended(ending) = &result {
                if let Some((wait, key)) = ending.partition_hold().zip(row.run.partition.clone()) {
                    (state.holds).insert((row.job, key), Instant::now() + wait.min(2 * MAX_WAIT));
                }
                let lately = state.lately.jobs.entry(row.job).or_default();
                lately.ended += 1;
                lately.busy += ending.duration;
                if !ending.saved.is_empty() {
                    let job = state.jobs.entry(row.job);
                    job.and_modify(|job| ending.saved.apply_to(&mut Arc::make_mut(job).saved));
                    (state.unsaved.entry(row.job).or_default()).follow_with(&ending.saved);
                }
            }
            state.ended.push(EndedClaim { row, result });
        }
        self.signals.raise(WakeReason::Room);
    }

    fn reconsider(&self) {
        self.signals.raise(WakeReason::Room);
    }
}
