//! The life of runs in memory: from a request or a tick, through waits and retries, to history.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::history::Archive;
use super::slots::Slots;
use super::time::{Line, Now};
use super::timetable::{Standing, TriggerId};
use super::waiting::{Delayed, JobId, Requests};
use crate::clock::wall::later;
use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::job::handler::Handler;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::report::Reporter;
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::live::{Ending, Flag, Run, StopReason, Ticket};
use crate::scheduler::run::record::Outcome;
use crate::scheduler::run::request::{RunHandle, RunRequest};
use crate::scheduler::run::verdict::Verdict;
use crate::scheduler::runner::ledger::Dispatch;
use crate::scheduler::trigger::timing::Cursor;

/// About 3 GB of requests. A backlog like that belongs in a database.
const MAX_REQUESTS: usize = 10_000_000;
const NO_TRIGGER: TriggerId = TriggerId::MAX;

pub(super) struct Runs {
    pub(super) delayed: Delayed,
    pub(super) archive: Archive,
    /// Runs for the runner, which the shell passes on when it lets go of the lock.
    pub(super) outbox: Vec<Dispatch>,
    pub(super) unfinished: u64,
    /// Set once the host is stopping: no run waits any more.
    pub(super) is_closing: bool,
    /// How many runs of each job shutdown has thrown away.
    pub(super) discarded: BTreeMap<JobKey, u64>,
    /// The ticks of a trigger that wait for its current run, under that run's id.
    pub(super) behind: HashMap<RunId, VecDeque<Arc<Run>>>,
    requests: Requests,
    last_number: u64,
    pub(super) reporter: Arc<Reporter>,
}

pub(super) fn stub(job: JobId, trigger: TriggerId) -> u64 {
    u64::from(job) << 32 | u64::from(trigger)
}

/// The run's job, unless that has been removed.
fn job_of(slots: &Slots, ticket: &Ticket) -> Option<JobId> {
    let id = (ticket.stub >> 32) as JobId;
    (slots.jobs.get(id as usize)?.first_run <= ticket.id).then_some(id)
}

/// The trigger whose current run this is.
fn trigger_behind(slots: &Slots, ticket: &Ticket) -> Option<TriggerId> {
    let id = ticket.stub as TriggerId;
    (slots.triggers.get(id as usize)?.current.as_ref()?.ticket.id == ticket.id).then_some(id)
}

pub(super) fn refresh(slots: &Slots, run: &Run) -> Option<Handler> {
    let job = slots.job(job_of(slots, &run.ticket)?);
    run.refresh(job.definition.clone());
    job.handler.clone().filter(|_| !job.is_orphaned)
}

impl Runs {
    pub(super) fn new(reporter: Arc<Reporter>) -> Self {
        Self {
            delayed: Delayed::default(),
            archive: Archive::default(),
            outbox: Vec::new(),
            unfinished: 0,
            is_closing: false,
            discarded: BTreeMap::new(),
            behind: HashMap::default(),
            requests: Requests::default(),
            last_number: 0,
            reporter,
        }
    }

    pub(super) fn next_id(&self) -> RunId {
        RunId::in_memory(self.last_number + 1)
    }

    pub(super) fn enqueue(
        &mut self,
        slots: &mut Slots,
        requests: Vec<RunRequest>,
        now: Now,
    ) -> Result<Vec<RunHandle>> {
        let jobs: Vec<_> = requests
            .iter()
            .map(|request| slots.find_job(&request.job))
            .collect::<Result<_>>()?;
        if self.requests.len() + requests.len() > MAX_REQUESTS {
            let problem = format!("the memory store holds at most {MAX_REQUESTS} requested runs");
            return Err(SchedulerError::invalid(&requests[0].job, problem));
        }
        let enqueue = |(request, job): (RunRequest, JobId)| {
            let first_run = slots.job(job).first_run;
            let key = request
                .idempotency_key
                .map(|key| (request.job, first_run, key));
            if let Some(first) = key
                .as_ref()
                .and_then(|key| self.requests.find(key, now.steady))
            {
                return first;
            }
            let ticket = Ticket {
                id: self.take_id(),
                job: slots.job(job).definition.clone(),
                trigger: None,
                data: request.data,
                scheduled_at: now.wall,
                attempt: 1,
                priority: request.priority,
                stub: stub(job, NO_TRIGGER),
            };
            let handle = self.request(slots, job, ticket, now);
            if let Some(key) = key {
                self.requests.remember(key, handle.clone(), now.steady);
            }
            handle
        };
        Ok(requests.into_iter().zip(jobs).map(enqueue).collect())
    }

    pub(super) fn retry(&mut self, slots: &mut Slots, id: RunId, now: Now) -> Result<RunHandle> {
        let unknown = || SchedulerError::UnknownRun(id);
        let (ticket, _) = self.archive.failed.remove(&id).ok_or_else(unknown)?;
        let job = job_of(slots, &ticket).ok_or_else(unknown)?;
        let ticket = Ticket {
            job: slots.job(job).definition.clone(),
            attempt: 1,
            ..ticket
        };
        Ok(self.request(slots, job, ticket, now))
    }

    fn request(&mut self, slots: &mut Slots, id: JobId, ticket: Ticket, now: Now) -> RunHandle {
        let handle = self.requests.open(ticket.id);
        let run = Run::new(ticket);
        self.reporter
            .scheduled(&run.job().key, run.trigger(), now.wall);
        slots.job_mut(id).unfinished += 1;
        self.unfinished += 1;
        let job = slots.job(id);
        if slots.may_run(job) {
            self.outbox.push(Dispatch::after_wait(run));
        } else {
            self.delayed.insert(id, run, None);
        }
        handle
    }

    /// As `Ledger::settle`. Few endings need the time, so it is read on demand.
    pub(super) fn settle(
        &mut self,
        slots: &mut Slots,
        run: &Run,
        ending: Option<Ending>,
        now: impl Fn() -> Now,
    ) -> Option<Dispatch> {
        let ticket = &run.ticket;
        let Some(ending) = ending else {
            let outcome = match run.stop() {
                Some(stop) if stop.reason == StopReason::Interrupt => Outcome::Interrupted,
                _ => Outcome::Cancelled,
            };
            if outcome == Outcome::Cancelled && self.keep_for_restart(slots, ticket, &now) {
                return None;
            }
            self.note_loss(ticket);
            return self.finish(slots, ticket, || outcome, now);
        };
        let outcome = ending.outcome.clone();
        let Some(job) = job_of(slots, ticket) else {
            return self.finish(slots, ticket, || outcome, now);
        };
        let verdict = Verdict::after(ticket.attempt, &ending, !run.is(Flag::Replaced));
        if verdict == Verdict::Fails {
            (self.archive.failed).insert(ticket.clone(), run.record(&ending));
        }
        self.record(slots, job, run, ending);
        let may_repeat = outcome == Outcome::Cancelled && !ticket.job.settings.at_most_once;
        if may_repeat && self.keep_for_restart(slots, ticket, &now) {
            return None;
        }
        match verdict {
            Verdict::Again { attempt, delay } if !self.is_closing => {
                let again = Ticket {
                    job: slots.job(job).definition.clone(),
                    attempt,
                    ..ticket.clone()
                };
                self.delay(slots, job, again, Some(later(now().steady, delay)));
                None
            }
            _ => {
                if matches!(verdict, Verdict::Again { .. }) || outcome == Outcome::Cancelled {
                    self.note_loss(ticket);
                }
                self.finish(slots, ticket, || outcome, now)
            }
        }
    }

    /// Keeps a run that its service's stop has put off, and says whether this is one.
    fn keep_for_restart(
        &mut self,
        slots: &mut Slots,
        ticket: &Ticket,
        now: impl Fn() -> Now,
    ) -> bool {
        let is_kept = ticket.job.has_service && !self.is_closing;
        let Some(job) = job_of(slots, ticket).filter(|_| is_kept) else {
            return false;
        };
        // The service may be back already.
        let until = (!slots.job(job).is_orphaned).then(|| now().steady);
        self.delay(slots, job, ticket.clone(), until);
        true
    }

    /// Has a run that the runner gave back wait for another turn.
    fn delay(&mut self, slots: &mut Slots, job: JobId, ticket: Ticket, until: Option<Timestamp>) {
        let again = Run::new(ticket);
        if let Some(trigger) = trigger_behind(slots, &again.ticket) {
            slots.trigger_mut(trigger).current = Some(again.clone());
        }
        self.delayed.insert(job, again, until);
    }

    fn record(&mut self, slots: &mut Slots, id: JobId, run: &Run, ending: Ending) {
        let jobs = slots.jobs.len();
        let job = slots.job_mut(id);
        if !ending.saved.is_empty() {
            Arc::make_mut(&mut job.definition)
                .saved
                .overlay(&ending.saved);
        }
        self.archive.add(
            job.history.get_or_insert_default(),
            &run.ticket,
            ending,
            jobs,
        );
        while self.archive.is_too_big() {
            self.archive.shrink(
                slots
                    .jobs
                    .iter_mut()
                    .filter_map(|(_, job)| job.history.as_deref_mut()),
            );
        }
    }

    /// The one way out for every run, so none can leave its trigger blocked.
    pub(super) fn finish(
        &mut self,
        slots: &mut Slots,
        ticket: &Ticket,
        outcome: impl FnOnce() -> Outcome,
        now: impl Fn() -> Now,
    ) -> Option<Dispatch> {
        self.unfinished -= 1;
        if let Some(job) = job_of(slots, ticket) {
            slots.job_mut(job).unfinished -= 1;
        }
        self.requests.finish(ticket.id, outcome);
        let successor = self.take_successor(ticket.id);
        if let Some(trigger) = trigger_behind(slots, ticket) {
            slots.trigger_mut(trigger).current.clone_from(&successor);
            let cohort = slots.timetable.of(trigger);
            if successor.is_none() && cohort.standing == Standing::AwaitingRun {
                match cohort
                    .timing
                    .tick_after_run(now().on(Line::of(&cohort.timing)))
                {
                    Some(next) => {
                        let cursor = Cursor { anchor: next, next };
                        slots
                            .timetable
                            .move_trigger(trigger, Standing::Queued(cursor));
                    }
                    None => slots.remove_trigger(trigger),
                }
            }
        }
        successor.map(Dispatch::after_wait)
    }

    fn take_successor(&mut self, id: RunId) -> Option<Arc<Run>> {
        if self.behind.is_empty() {
            return None;
        }
        let mut line = self.behind.remove(&id)?;
        let first = line.pop_front()?;
        if !line.is_empty() {
            self.behind.insert(first.ticket.id, line);
        }
        Some(first)
    }

    /// Ends a delayed run, and those behind it, without starting them.
    pub(super) fn cancel(&mut self, slots: &mut Slots, run: Arc<Run>, now: Now) {
        let mut next = Some(run);
        while let Some(run) = next {
            next = self
                .settle(slots, &run, None, || now)
                .map(|dispatch| dispatch.run);
        }
    }

    fn note_loss(&mut self, ticket: &Ticket) {
        if self.is_closing {
            *self.discarded.entry(ticket.job.key.clone()).or_default() += 1;
        }
    }

    pub(super) fn take_id(&mut self) -> RunId {
        self.last_number += 1;
        RunId::in_memory(self.last_number)
    }
}
