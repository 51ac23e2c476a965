//! Moving runs in memory as the rules say.
//!
//! A run is taken out of its position, given to a rule, and put where the rule's effect says.

use std::collections::VecDeque;
use std::sync::Arc;

use slotmap::KeyData;

use super::finished::Finished;
use super::jobs::JobId;
use super::state::{Entry, MemoryState, Order, Position};
use super::time::{Line, Now};
use super::timetable::{TriggerId, TriggerState};
use crate::clock::wall::later;
use crate::scheduler::executor::attempt::Attempt;
use crate::scheduler::executor::source::Start;
use crate::scheduler::model::{
    ATTEMPTS_KEPT, AttemptResult, Cursor, Due, Effect, Ending, JobData, Outcome, Result, Run,
    RunId, RunRequest, RunState, SchedulerError, StopReason,
};
use crate::scheduler::rules::admit::{Candidate, Pool};
use crate::scheduler::rules::command::{self, Command};
use crate::scheduler::rules::finish::{self, FollowUp};
use crate::scheduler::rules::limits::is_held_by_pause;
use crate::scheduler::rules::request;
use crate::scheduler::store::backend::{Receipt, Verdict};

/// About 3 GB of requests. A backlog like that belongs in a database.
const MAX_UNFINISHED: usize = 10_000_000;

impl Entry {
    fn new(run: Run, job: JobId, data: JobData) -> Box<Self> {
        Box::new(Self {
            run,
            job,
            data,
            position: Position::Held,
            outcome: None,
            attempts: VecDeque::new(),
        })
    }

    pub(super) fn receipt(&mut self) -> Receipt {
        Receipt {
            id: self.run.id,
            is_duplicate: false,
            outcome: Some(self.outcome.get_or_insert_default().clone()),
        }
    }
}

impl MemoryState {
    pub(super) fn enqueue(&mut self, requests: Vec<RunRequest>, now: Now) -> Result<Vec<Receipt>> {
        let jobs = requests.iter().map(|request| self.jobs.find(&request.job));
        let jobs: Vec<_> = jobs.collect::<Result<_>>()?;
        if self.unfinished.len() + requests.len() > MAX_UNFINISHED {
            let problem = format!("the memory store holds at most {MAX_UNFINISHED} waiting runs");
            return Err(SchedulerError::invalid(&requests[0].job, problem));
        }
        let has_expired = |(expiry, _): &mut (_, _)| !request::is_remembered(*expiry, now.steady);
        while let Some((_, key)) = self.key_expiries.pop_front_if(has_expired) {
            self.keys.remove(&key);
        }
        let accept = |(mut request, job): (RunRequest, JobId)| {
            let key = request.idempotency_key.take().map(|key| (job, key));
            if let Some(first) = key.as_ref().and_then(|key| self.keys.get(key)) {
                return Receipt {
                    is_duplicate: true,
                    ..first.clone()
                };
            }
            let (run, effect) = request::accept(&request, self.take_id(), now.wall);
            (self.reporter).scheduled(&request.job, None, run.scheduled_at);
            let mut entry = Entry::new(run, job, request.data);
            let receipt = entry.receipt();
            self.add(entry, effect, now);
            if let Some(key) = key {
                (self.key_expiries).push_back((request::key_expiry(now.steady), key.clone()));
                self.keys.insert(key, receipt.clone());
            }
            receipt
        };
        Ok(requests.into_iter().zip(jobs).map(accept).collect())
    }

    pub(super) fn add_tick(&mut self, id: TriggerId, mut run: Run, effect: Effect, now: Now) {
        run.id = self.take_id();
        if let Some(series) = run.series() {
            self.series.push(series, run.id);
        }
        let trigger = &self.jobs.triggers[id];
        let mut entry = Entry::new(run, trigger.job, trigger.settings.data.clone());
        let job = &mut self.jobs.by_id[trigger.job];
        let settings = &job.definition.settings;
        let has_limit = settings.max_concurrency.is_some() || settings.throttle.is_some();
        if effect != Effect::Queue || has_limit || self.is_limited {
            return self.add(entry, effect, now);
        }
        // No limit applies, so admission would only cost time.
        job.unfinished += 1;
        let start = self.begin(&mut entry, true);
        self.outbox.extend(start.map(Order::Start));
        self.unfinished.insert(entry.run.id, entry);
    }

    fn add(&mut self, entry: Box<Entry>, effect: Effect, now: Now) {
        self.jobs.by_id[entry.job].unfinished += 1;
        self.put(entry, effect, now);
    }

    /// As `RunSource::start`.
    pub(super) fn start(&mut self, id: RunId, now: Now) -> Option<Start> {
        let Position::Offered(_) = self.unfinished.get(&id)?.position else {
            return None;
        };
        let mut entry = self.unfinished.remove(&id)?;
        if !self.may_start(&entry) {
            self.put(entry, Effect::Queue, now);
            return None;
        }
        self.waiting.remove(&(entry.job, id));
        let start = self.begin(&mut entry, false);
        self.unfinished.insert(id, entry);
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
        let (definition, data) = (job.definition.clone(), entry.data.clone());
        let attempt = Attempt::new(entry.run.clone(), definition, data);
        entry.position = Position::Running {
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
        if let (AttemptResult::Ended(ending), true) = (result, has_job) {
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
            (Arc::make_mut(&mut job.definition).saved).overlay(&ending.saved);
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
    ) -> Verdict {
        let finished = || self.finished.by_id.get(&id).map(|it| &it.run);
        let Some(run) = (self.unfinished.get(&id).map(|it| &it.run)).or_else(finished) else {
            return Verdict::Unknown;
        };
        let (mut run, state) = (run.clone(), run.state);
        let effect = command::apply(&mut run, command, now.wall);
        let Some(effect) = effect.filter(|_| only.is_none_or(|only| only == state)) else {
            return Verdict::Refused(state);
        };
        let entry = match effect {
            Effect::Interrupt => self.unfinished.remove(&id),
            _ => self.take(id).or_else(|| self.revive(id)),
        };
        let Some(mut entry) = entry else {
            return Verdict::Unknown;
        };
        if command == Command::Retry {
            let job = &self.jobs.by_id[entry.job].definition.key;
            self.reporter.scheduled(job, run.trigger(), now.wall);
        }
        entry.run = run;
        let receipt = entry.receipt();
        self.put(entry, effect, now);
        Verdict::Done(receipt)
    }

    /// Has a finished run count as unfinished again.
    fn revive(&mut self, id: RunId) -> Option<Box<Entry>> {
        let finished = self.finished.remove(id)?;
        self.jobs.by_id[finished.job].unfinished += 1;
        let data = JobData::decode(finished.data.as_deref()).expect("it was encoded here");
        let mut entry = Entry::new(finished.run, finished.job, data);
        entry.attempts = finished.attempts;
        Some(entry)
    }

    /// Makes a run ready if it waits, or looks again at one that is ready.
    pub(super) fn requeue(&mut self, id: RunId, now: Now) {
        if let Some(mut entry) = self.take(id) {
            let effect = entry.run.queue();
            self.put(entry, effect, now);
        }
    }

    /// Takes an unfinished run out of wherever it is listed.
    fn take(&mut self, id: RunId) -> Option<Box<Entry>> {
        let mut entry = self.unfinished.remove(&id)?;
        let job = self.jobs.by_id.get_mut(entry.job);
        match std::mem::replace(&mut entry.position, Position::Held) {
            Position::Running {
                attempt,
                is_unlimited,
            } => {
                self.attempts.remove(attempt);
                if let Some(job) = job {
                    job.running -= 1;
                    job.unlimited -= u32::from(is_unlimited);
                    if is_unlimited && job.definition.settings.max_concurrency.is_some() {
                        self.outbox.push(Order::Offer(entry.job, None));
                    }
                }
                return Some(entry);
            }
            Position::Offered(candidate) => {
                let key = job.map(|job| job.definition.key.clone());
                (self.outbox).extend(key.map(|key| Order::Withdraw(key, candidate)));
            }
            Position::Timer(line, time) => _ = self.timers[line as usize].remove(&(time, id)),
            Position::Held => {}
        }
        self.waiting.remove(&(entry.job, id));
        Some(entry)
    }

    fn put(&mut self, mut entry: Box<Entry>, effect: Effect, now: Now) {
        let id = entry.run.id;
        entry.position = match effect {
            Effect::End(outcome) => return self.end(*entry, Some(outcome), now),
            Effect::Delete => return self.end(*entry, None, now),
            Effect::Interrupt => {
                if let Position::Running { attempt, .. } = entry.position {
                    self.attempts[attempt].interrupt(StopReason::Interrupt);
                }
                self.unfinished.insert(id, entry);
                return;
            }
            _ if self.is_closing => return self.discard(entry, now),
            Effect::Queue if self.may_start(&entry) => self.offer(&entry),
            Effect::Queue | Effect::Block => Position::Held,
            Effect::Schedule(due) => {
                let (line, time) = match due {
                    Due::After(delay) => (Line::Steady, later(now.steady, delay)),
                    Due::At(time) => (Line::Wall, time),
                };
                self.timers[line as usize].insert((time, id));
                Position::Timer(line, time)
            }
        };
        self.waiting.insert((entry.job, id));
        self.unfinished.insert(id, entry);
    }

    fn offer(&mut self, Entry { run, job, .. }: &Entry) -> Position {
        let candidate = Candidate {
            id: run.id,
            priority: run.urgency(),
            pool: match run.tick {
                Some(_) => Pool::Unbounded,
                None => Pool::Bounded,
            },
        };
        self.outbox.push(Order::Offer(*job, Some(candidate)));
        Position::Offered(candidate)
    }

    /// Ends a run that would have waited, were the host not stopping.
    fn discard(&mut self, mut entry: Box<Entry>, now: Now) {
        if let Some(job) = self.jobs.by_id.get(entry.job) {
            *(self.discarded.entry(job.definition.key.clone())).or_default() += 1;
        }
        let effect = entry.run.end(RunState::Cancelled, Outcome::Cancelled);
        self.put(entry, effect, now);
    }

    /// The one way out for every run, so none can leave its trigger blocked.
    fn end(&mut self, entry: Entry, outcome: Option<Outcome>, now: Now) {
        let job = self.jobs.by_id.get_mut(entry.job);
        let is_kept = finish::is_kept(&entry.run, job.is_some());
        job.into_iter().for_each(|job| job.unfinished -= 1);
        let Some(outcome) = outcome else { return };
        if let Some(cell) = &entry.outcome {
            _ = cell.set(outcome.clone());
        }
        if let Some(series) = entry.run.series() {
            self.follow_up(series, entry.run.id, now);
        }
        if is_kept {
            self.finished.insert(Finished {
                run: entry.run,
                job: entry.job,
                data: entry.data.encode(),
                attempts: entry.attempts,
                outcome,
                ended_at: now.wall,
                kept_since: now.steady,
            });
        }
    }

    fn follow_up(&mut self, series: u64, ended: RunId, now: Now) {
        let oldest = self.series.remove(series, ended);
        let state = oldest.map(|id| self.unfinished[&id].run.state);
        match (finish::follow_up(state), oldest) {
            (FollowUp::Unblock, Some(oldest)) => self.requeue(oldest, now),
            (FollowUp::Rearm, _) => self.rearm(KeyData::from_ffi(series).into(), now),
            _ => {}
        }
    }

    fn rearm(&mut self, id: TriggerId, now: Now) {
        if !self.jobs.triggers.contains_key(id) {
            return;
        }
        let group = self.jobs.timetable.of(id);
        if group.state == TriggerState::AwaitingRun {
            match group.timing.tick_after_run(now.on(Line::of(&group.timing))) {
                Some(next) => {
                    let queued = TriggerState::Queued(Cursor { anchor: next, next });
                    self.jobs.timetable.move_trigger(id, queued);
                }
                None => self.jobs.remove_trigger(id),
            }
        }
    }
}
