//! Applies the rules' state changes to runs in memory.
//!
//! A run is taken out of its `RunLocation`, passed to a rule, and put where the rule's effect says.

use std::collections::hash_map::Entry::Occupied;
use std::sync::Arc;

use slotmap::KeyData;

use super::entry::{Entry, RunLocation};
use super::finished::Finished;
use super::jobs::JobId;
use super::state::{ExecutorCommand, MemoryState};
use super::time::{ClockKind, Now};
use super::timetable::{TriggerId, TriggerState};
use crate::scheduler::executor::attempt::Attempt;
use crate::scheduler::executor::source::Start;
use crate::scheduler::model::{
    ATTEMPTS_KEPT, AttemptResult, Cursor, Effect, Ending, Input, Outcome, Run, RunId, RunState,
    StopReason, ValueKey,
};
use crate::scheduler::rules::admit::{Candidate, SlotKind};
use crate::scheduler::rules::command::{self, Command};
use crate::scheduler::rules::finish::{self, FollowUp};
use crate::scheduler::rules::limits::is_held_by_pause;
use crate::scheduler::rules::partition::PartitionPolicy;
use crate::scheduler::rules::unique;
use crate::scheduler::store::backend::CommandResult;

impl MemoryState {
    pub(super) fn add_tick(&mut self, id: TriggerId, mut run: Run, effect: Effect, now: Now) {
        run.id = self.take_id();
        if run.series().is_some() {
            self.series.push(id, run.id);
        }
        let trigger = &self.jobs.triggers[id];
        let entry = Entry::new(run, trigger.job, trigger.settings.data.clone().into());
        let mut entry = self.allocations.boxed(entry);
        let job = &mut self.jobs.by_id[trigger.job];
        let settings = &job.definition.settings;
        let has_limit = settings.max_concurrency.is_some() || settings.throttle.is_some();
        if effect != Effect::Queue || has_limit || self.is_limited {
            return self.add(entry, effect, now);
        }
        // No limit applies, so admission would only cost time.
        job.unfinished += 1;
        let start = self.begin(&mut entry, true);
        self.started.extend(start);
        self.unfinished.insert(entry);
    }

    pub(super) fn add(&mut self, entry: Box<Entry>, effect: Effect, now: Now) {
        self.enlist(&entry);
        self.put(entry, effect, now);
    }

    /// Counts a run as unfinished in its job, partition and unique key, until [`end`](Self::end).
    fn enlist(&mut self, entry: &Entry) {
        self.jobs.by_id[entry.job].unfinished += 1;
        self.partitions.set_member(entry.job, &entry.run, true);
        if let Some(key) = entry.unique_key() {
            self.unique.entry(key).or_default().push(entry.run.id);
        }
    }

    /// Implements `RunSource::start`.
    pub(super) fn start(&mut self, id: RunId, now: Now) -> Option<Start> {
        let entry = self.unfinished.get(id)?;
        match entry.position {
            RunLocation::Offered(_) => {}
            RunLocation::InPartition if self.partitions.offers(entry.job, &entry.run) => {}
            _ => return None,
        }
        if !self.may_start(entry) {
            self.requeue(id, now);
            return None;
        }
        let mut entry = self.unfinished.remove(id)?;
        self.waiting.remove(&entry.waiting_key());
        if entry.run.partition.is_some() {
            let policy = PartitionPolicy::of(&self.jobs.by_id[entry.job].definition.settings);
            self.partitions.start(entry.job, &entry.run, policy, now);
        }
        let start = self.begin(&mut entry, false);
        self.unfinished.insert(entry);
        start
    }

    pub(super) fn may_start(&self, entry: &Entry) -> bool {
        let job = self.jobs.by_id.get(entry.job).filter(|_| !self.is_closing);
        job.is_some_and(|job| {
            let is_held = is_held_by_pause(entry.run.is_forced, self.jobs.is_paused(job));
            !is_held && self.jobs.is_served(job)
        })
    }

    fn begin(&mut self, entry: &mut Entry, is_unlimited: bool) -> Option<Start> {
        let job = &mut self.jobs.by_id[entry.job];
        let handler = job.handler.clone()?;
        job.running += 1;
        job.unlimited += u32::from(is_unlimited);
        entry.run.state = RunState::Running;
        let attempt = Attempt::new(
            entry.run.clone(),
            job.definition.clone(),
            entry.input.clone(),
        );
        let attempt = self.allocations.shared(attempt);
        entry.position = RunLocation::Running {
            attempt: self.attempts.insert(attempt.clone()),
            is_unlimited,
        };
        Some(Start { attempt, handler })
    }

    pub(super) fn settle(&mut self, attempt: &Attempt, result: AttemptResult, now: Now) {
        let Some(mut entry) = self.take(attempt.run.id) else {
            return;
        };
        let has_job = self.jobs.by_id.contains_key(entry.job);
        let job = has_job.then_some(&*attempt.job.settings);
        let effect = finish::finish(&mut entry.run, job, &result, || now.wall);
        let hold = result.ending().and_then(Ending::partition_hold);
        self.partitions
            .end_attempt(entry.job, &entry.run, hold, now);
        if let (AttemptResult::Ended(mut ending), true) = (result, has_job) {
            if let Some(json) = ending.result.take() {
                entry.keep(ValueKey::Result, json.into());
            }
            if finish::is_kept(&entry.run, has_job) {
                if entry.attempts.len() == ATTEMPTS_KEPT {
                    entry.attempts.pop_front();
                }
                entry.attempts.reserve_exact(1);
                (entry.attempts).push_back(ending.record(&attempt.job.key, &attempt.run));
            }
            self.record(entry.job, &attempt.run, ending);
        }
        self.put(entry, effect, now);
    }

    fn record(&mut self, id: JobId, run: &Run, ending: Ending) {
        let jobs = self.jobs.by_id.len();
        let job = &mut self.jobs.by_id[id];
        if !ending.saved.is_empty() {
            (ending.saved).apply_to(&mut Arc::make_mut(&mut job.definition).saved);
        }
        (self.archive).add(job.history.get_or_insert_default(), run, ending, jobs);
        while self.archive.is_too_big() {
            let jobs = self.jobs.by_id.values_mut();
            (self.archive).shrink(jobs.filter_map(|job| job.history.as_deref_mut()));
        }
    }

    pub(super) fn command(
        &mut self,
        id: RunId,
        command: Command,
        only: Option<RunState>,
        now: Now,
    ) -> CommandResult {
        let finished = || self.finished.by_id.get(&id).map(|it| &it.run);
        let Some(run) = (self.unfinished.get(id).map(|it| &it.run)).or_else(finished) else {
            return CommandResult::Unknown;
        };
        let (mut run, state) = (run.clone(), run.state);
        let effect = command::apply(&mut run, command, now.wall);
        let Some(effect) = effect.filter(|_| only.is_none_or(|only| only == state)) else {
            return CommandResult::Refused(state);
        };
        if command == Command::Retry
            && let Some(other) = self.rival_of(id)
        {
            return CommandResult::KeyInUse(other);
        }
        let entry = match effect {
            Effect::Interrupt => self.unfinished.remove(id),
            _ => self.take(id).or_else(|| self.revive(id)),
        };
        let Some(mut entry) = entry else {
            return CommandResult::Unknown;
        };
        if command == Command::Retry {
            let job = &self.jobs.by_id[entry.job].definition.key;
            self.reporter.scheduled(job, run.trigger(), now.wall);
        }
        if run.is_forced {
            self.partitions.end_hold(entry.job, &run);
        }
        entry.run = run;
        let receipt = entry.receipt();
        self.put(entry, effect, now);
        CommandResult::Done(receipt)
    }

    fn rival_of(&self, failed: RunId) -> Option<RunId> {
        let failed = self.finished.by_id.get(&failed)?;
        let (key, _) = failed.relations.as_ref()?.unique.clone()?;
        let runs = self.unique.get(&(failed.job, key))?.iter();
        let job = &self.jobs.by_id.get(failed.job)?.definition.settings;
        let comes_after = |later| self.dependencies.contains_key(&(failed.run.id, later));
        let runs = runs.map(|id| &self.unfinished[*id].run);
        unique::rival(&failed.run, job, runs, comes_after)
    }

    /// Moves a finished run back to being unfinished.
    fn revive(&mut self, id: RunId) -> Option<Box<Entry>> {
        let mut finished = self.finished.take(id)?;
        if (finished.relations.as_mut()).is_some_and(|it| std::mem::take(&mut it.holds_partition)) {
            self.finished.unpin(id);
        }
        let input = Input::decode(finished.input.as_deref()).expect("it was encoded here");
        let mut entry = Box::new(Entry::new(finished.run, finished.job, input));
        (entry.attempts, entry.relations) = (finished.attempts, finished.relations);
        self.enlist(&entry);
        Some(entry)
    }

    /// Makes a waiting run ready. For a run that is already ready, checks again whether it may start.
    pub(super) fn requeue(&mut self, id: RunId, now: Now) {
        if let Some(mut entry) = self.take(id) {
            let effect = entry.run.queue();
            self.put(entry, effect, now);
        }
    }

    /// Takes an unfinished run out of wherever it is listed.
    pub(super) fn take(&mut self, id: RunId) -> Option<Box<Entry>> {
        let mut entry = self.unfinished.remove(id)?;
        let job = self.jobs.by_id.get_mut(entry.job);
        match std::mem::replace(&mut entry.position, RunLocation::Held) {
            RunLocation::Running {
                attempt,
                is_unlimited,
            } => {
                self.allocations.keep_attempt(self.attempts.remove(attempt));
                if let Some(job) = job {
                    job.running -= 1;
                    job.unlimited -= u32::from(is_unlimited);
                    if is_unlimited && job.definition.settings.max_concurrency.is_some() {
                        self.outbox.push(ExecutorCommand::Offer(entry.job, None));
                    }
                }
                return Some(entry);
            }
            RunLocation::Offered(candidate) => {
                let key = job.map(|job| job.definition.key.clone());
                (self.outbox).extend(key.map(|key| ExecutorCommand::Withdraw(key, candidate)));
            }
            RunLocation::InPartition => self.partitions.set_ready(entry.job, &entry.run, false),
            RunLocation::Timer(clock_kind, time) => {
                _ = self.timers[clock_kind as usize].remove(&(time, id))
            }
            RunLocation::Held => {}
        }
        self.waiting.remove(&entry.waiting_key());
        Some(entry)
    }

    pub(super) fn put(&mut self, mut entry: Box<Entry>, effect: Effect, now: Now) {
        let id = entry.run.id;
        entry.position = match effect {
            Effect::End(outcome) => return self.end(entry, Some(outcome), now),
            Effect::Delete => return self.end(entry, None, now),
            Effect::Interrupt => {
                if let RunLocation::Running { attempt, .. } = entry.position {
                    self.attempts[attempt].interrupt(StopReason::Interrupt);
                }
                self.unfinished.insert(entry);
                return;
            }
            _ if self.is_closing => return self.discard(entry, now),
            Effect::Queue if self.may_start(&entry) => self.offer(&entry),
            Effect::Queue | Effect::Block => RunLocation::Held,
            Effect::Schedule(due) => {
                let (clock_kind, time) = now.when(due);
                self.timers[clock_kind as usize].insert((time, id));
                RunLocation::Timer(clock_kind, time)
            }
        };
        self.waiting.insert(entry.waiting_key());
        self.unfinished.insert(entry);
    }

    fn offer(&mut self, Entry { run, job, .. }: &Entry) -> RunLocation {
        if run.partition.is_some() {
            self.partitions.set_ready(*job, run, true);
            return RunLocation::InPartition;
        }
        let candidate = Candidate {
            turn: None,
            id: run.id,
            priority: run.urgency(),
            pool: match run.tick {
                Some(_) => SlotKind::Unbounded,
                None => SlotKind::Bounded,
            },
        };
        self.outbox
            .push(ExecutorCommand::Offer(*job, Some(candidate)));
        RunLocation::Offered(candidate)
    }

    /// Cancels a run that would have to wait, because the host is stopping.
    fn discard(&mut self, mut entry: Box<Entry>, now: Now) {
        if let Some(job) = self.jobs.by_id.get(entry.job) {
            *(self.discarded.entry(job.definition.key.clone())).or_default() += 1;
        }
        let effect = entry.run.end(RunState::Cancelled, Outcome::Cancelled);
        self.put(entry, effect, now);
    }

    /// Every run ends through here, so that none can leave another run blocked. With no `outcome`, the run
    /// is deleted.
    fn end(&mut self, mut entry: Box<Entry>, outcome: Option<Outcome>, now: Now) {
        let (id, mut job) = (entry.run.id, self.jobs.by_id.get_mut(entry.job));
        let is_kept = outcome.is_some() && finish::is_kept(&entry.run, job.is_some());
        let may_be_retried = is_kept && entry.run.state == RunState::Failed;
        job.iter_mut().for_each(|job| job.unfinished -= 1);
        self.just_ended
            .extend(self.finished.is_pinned(id).then_some(id));
        (self.partitions).set_member(entry.job, &entry.run, may_be_retried);
        let is_ordered = job.is_some_and(|it| it.definition.settings.ordered_per_partition);
        if may_be_retried && is_ordered && entry.run.partition.is_some() {
            entry.relations.get_or_insert_default().holds_partition = true;
            self.finished.pin(id);
        }
        if let Some(Occupied(mut runs)) = entry.unique_key().map(|key| self.unique.entry(key)) {
            runs.get_mut().retain(|&other| other != id);
            if runs.get().is_empty() {
                runs.remove();
            }
        }
        if let Some(relations) = entry.relations.as_mut().filter(|_| !may_be_retried) {
            self.stop_depending(id, relations);
        }
        if !is_kept {
            self.finished.forget(&entry.run);
        }
        let Some(outcome) = outcome else { return };
        if let Some(cell) = &entry.outcome {
            _ = cell.set(outcome.clone());
        }
        if let Some(series) = entry.run.series() {
            self.follow_up(KeyData::from_ffi(series).into(), id, now);
        }
        if is_kept {
            self.finished.insert(Finished {
                run: entry.run,
                job: entry.job,
                input: entry.input.encode(),
                relations: entry.relations,
                attempts: entry.attempts,
                outcome,
                ended_at: now.wall,
                kept_since: now.monotonic,
            });
        } else {
            self.allocations.keep_entry(entry);
        }
    }

    fn follow_up(&mut self, trigger: TriggerId, ended: RunId, now: Now) {
        let oldest = self.series.remove(trigger, ended);
        let state = oldest.map(|id| self.unfinished[id].run.state);
        match (finish::follow_up(state), oldest) {
            (FollowUp::Unblock, Some(oldest)) => self.requeue(oldest, now),
            (FollowUp::Rearm, _) => self.rearm(trigger, now),
            _ => {}
        }
    }

    fn rearm(&mut self, id: TriggerId, now: Now) {
        if !self.jobs.triggers.contains_key(id) {
            return;
        }
        let group = self.jobs.timetable.of(id);
        if group.state == TriggerState::AwaitingRun {
            match group
                .timing
                .tick_after_run(now.on(ClockKind::of(&group.timing)))
            {
                Some(next) => {
                    let queued = TriggerState::Queued(Cursor { anchor: next, next });
                    self.jobs.timetable.move_trigger(id, queued);
                }
                None => self.jobs.remove_trigger(id),
            }
        }
    }
}
