//! Changes to the registry in memory.

use std::ops::RangeInclusive;
use std::sync::Arc;

use jiff::Timestamp;

use super::roster::Roster;
use super::runs::Runs;
use super::slots::{JobSlot, Slots, TriggerSlot};
use super::time::{Line, Micros, Now};
use super::timetable::{Standing, TriggerId};
use super::waiting::JobId;
use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::job::definition::JobDefinition;
use crate::scheduler::job::handler::Handler;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::job::spec::JobSpec;
use crate::scheduler::query::Scope;
use crate::scheduler::report::Reporter;
use crate::scheduler::runner::ledger::Dispatch;
use crate::scheduler::store::backend::{Put, Stage};
use crate::scheduler::trigger::builder::Trigger;
use crate::scheduler::trigger::timing::Timing;

pub(super) struct Book {
    pub(super) slots: Slots,
    pub(super) runs: Runs,
    reporter: Arc<Reporter>,
}

impl Book {
    pub(super) fn new(reporter: Arc<Reporter>) -> Self {
        Self {
            slots: Slots::default(),
            runs: Runs::new(reporter.clone()),
            reporter,
        }
    }

    /// When something is due next on that line.
    pub(super) fn first_due(&self, line: Line) -> Option<Timestamp> {
        let delayed = self
            .runs
            .delayed
            .first_due()
            .filter(|_| line == Line::Steady);
        self.slots
            .timetable
            .first_due(line)
            .into_iter()
            .chain(delayed)
            .min()
    }

    pub(super) fn put_job(&mut self, job: JobSpec, put: Put, now: Now) -> Result {
        let JobSpec {
            definition,
            handler,
            triggers,
            ..
        } = job;
        let found = self.slots.find_job(&definition.key);
        let is_adopted = definition.has_service
            && found
                .as_ref()
                .is_ok_and(|&id| self.slots.job(id).is_orphaned);
        let id = match (found, put) {
            (Ok(_), Put::Add) if !is_adopted => {
                return Err(SchedulerError::DuplicateJob(definition.key));
            }
            (Err(unknown), Put::Replace) => return Err(unknown),
            (Err(_), Put::Add) => self.insert_job(definition, handler),
            (Ok(id), _) => {
                let slot = self.slots.job_mut(id);
                Arc::make_mut(&mut slot.definition).settings = definition.settings;
                slot.handler = handler;
                id
            }
        };
        for trigger in triggers {
            self.set_trigger(id, trigger, now, false);
        }
        if is_adopted {
            let job = self.slots.job_mut(id);
            job.is_orphaned = false;
            let triggers = job.triggers.ids().collect();
            self.unpark(triggers);
            self.release_held(id..=id);
        }
        Ok(())
    }

    fn insert_job(&mut self, definition: JobDefinition, handler: Option<Handler>) -> JobId {
        let key = definition.key.clone();
        let id = self.slots.jobs.insert(JobSlot {
            definition: Arc::new(definition),
            handler,
            triggers: Roster::default(),
            history: None,
            first_run: self.runs.next_id(),
            unfinished: 0,
            is_orphaned: false,
            paused: false,
        }) as JobId;
        self.slots.by_key.insert(key, id);
        id
    }

    pub(super) fn remove_job(&mut self, key: &JobKey, now: Now) -> Result {
        let id = self.slots.find_job(key)?;
        let triggers: Vec<_> = self.slots.job(id).triggers.ids().collect();
        for trigger in triggers {
            self.slots.remove_trigger(trigger);
        }
        self.slots.by_key.remove(key);
        if let Some(history) = self.slots.jobs.remove(id as usize).history {
            self.runs.archive.forget(key, *history);
        }
        // Last, since a job that is still there may keep its runs for a restart.
        while let Some(run) = self.runs.delayed.pop_of(id) {
            self.runs.cancel(&mut self.slots, run, now);
        }
        Ok(())
    }

    pub(super) fn put_trigger(
        &mut self,
        key: &JobKey,
        trigger: Trigger,
        put: Put,
        now: Now,
    ) -> Result {
        let job = self.slots.find_job(key)?;
        let name = trigger.settings.name.as_str();
        match (self.slots.find_trigger(key, name), put) {
            (Ok(_), Put::Add) => {
                return Err(SchedulerError::DuplicateTrigger(key.clone(), name.into()));
            }
            (Err(unknown), Put::Replace) => return Err(unknown),
            _ => self.set_trigger(job, trigger, now, true),
        }
        Ok(())
    }

    fn set_trigger(&mut self, job: JobId, trigger: Trigger, now: Now, is_by_call: bool) {
        let Trigger { timing, settings } = trigger;
        let priority = settings.priority;
        let id = match self.slots.job(job).triggers.get(settings.name.as_str()) {
            Some(id) => {
                // A delay counts from its service's start, or from the call that sets it.
                let counts_afresh = self.slots.job(job).is_orphaned && timing.is_monotonic()
                    || is_by_call && timing.is_countdown();
                let slot = &mut self.slots.triggers[id as usize];
                let is_same = slot.settings.times == settings.times
                    && *self.slots.timetable.of(id).timing == timing;
                slot.settings = settings;
                if is_same && !counts_afresh {
                    return self.slots.timetable.set_priority(id, priority);
                }
                slot.fired = 0;
                self.slots.timetable.remove(id);
                id
            }
            None => {
                let id = self.slots.triggers.vacant_key() as TriggerId;
                self.slots
                    .job_mut(job)
                    .triggers
                    .insert(settings.name.as_str(), id);
                let previous = Micros::NEVER;
                self.slots.triggers.insert(TriggerSlot {
                    job,
                    settings,
                    current: None,
                    previous,
                    fired: 0,
                    paused: false,
                });
                id
            }
        };
        let timing = Arc::new(timing);
        if !self.slots.has_reached(Stage::Armed, self.slots.job(job)) {
            return self
                .slots
                .timetable
                .insert(id, timing, priority, Standing::Unarmed);
        }
        let wall = timing.takes_over_at(self.slots.trigger(id).previous.get(), now.wall);
        let standing = arm(&timing, Now { wall, ..now });
        self.slots.timetable.insert(id, timing, priority, standing);
        self.announce(id, now);
    }

    /// Reports a trigger that has just been armed, and removes it if that found no tick.
    fn announce(&mut self, id: TriggerId, now: Now) {
        let (trigger, cohort) = (self.slots.trigger(id), self.slots.timetable.of(id));
        let (job, name) = (
            &self.slots.job(trigger.job).definition.key,
            trigger.settings.name.as_str(),
        );
        if let Standing::Queued(cursor) = cohort.standing {
            self.reporter.scheduled(
                job,
                Some(name),
                now.to_wall(Line::of(&cohort.timing), cursor.next),
            );
        } else {
            self.reporter.has_no_ticks(job, name);
            self.slots.remove_trigger(id);
        }
    }

    pub(super) fn set_paused(&mut self, scope: &Scope, paused: bool) -> Result {
        let slots = &mut self.slots;
        let triggers: Vec<_> = match scope {
            Scope::All => {
                slots.all_paused = paused;
                self.unpark_all();
                return Ok(());
            }
            Scope::Group(group) => {
                match paused {
                    true => slots.paused_groups.insert(group.clone()),
                    false => slots.paused_groups.remove(group),
                };
                let prefix = format!("{group}/");
                slots
                    .range(&prefix, "")
                    .flat_map(|(_, id)| slots.job(id).triggers.ids())
                    .collect()
            }
            Scope::Job(key) => {
                let job = slots.job_mut(slots.find_job(key)?);
                job.paused = paused;
                job.triggers.ids().collect()
            }
            Scope::Trigger(key, name) => {
                let id = slots.find_trigger(key, name)?;
                slots.trigger_mut(id).paused = paused;
                vec![id]
            }
        };
        self.unpark(triggers);
        Ok(())
    }

    fn unpark(&mut self, triggers: Vec<TriggerId>) {
        let timetable = &mut self.slots.timetable;
        for id in triggers {
            if let Standing::Parked(cursor) = timetable.of(id).standing {
                timetable.move_trigger(id, Standing::Queued(cursor));
            }
        }
    }

    /// Those that still may not fire are parked again when they come up.
    fn unpark_all(&mut self) {
        let timetable = &mut self.slots.timetable;
        for (id, standing) in timetable.standings().collect::<Vec<_>>() {
            if let Standing::Parked(cursor) = standing {
                timetable.move_cohort(id, Standing::Queued(cursor));
            }
        }
    }

    pub(super) fn advance(&mut self, stage: Stage, now: Now) {
        if stage == Stage::Stopping {
            return self.begin_closing(now);
        }
        self.slots.stage = stage;
        let unarmed = self
            .slots
            .timetable
            .standings()
            .filter(|(_, standing)| *standing == Standing::Unarmed);
        for (id, _) in unarmed.collect::<Vec<_>>() {
            let cohort = self.slots.timetable.cohort(id);
            let (members, standing) = (cohort.members.clone(), arm(&cohort.timing, now));
            self.slots.timetable.move_cohort(id, standing);
            for trigger in members {
                self.announce(trigger, now);
            }
        }
        if stage == Stage::Open {
            self.unpark_all();
            self.release_held(0..=JobId::MAX);
        }
    }

    fn release_held(&mut self, jobs: RangeInclusive<JobId>) {
        let mut held: Vec<_> = self.runs.delayed.take_held(jobs).collect();
        held.sort_by_key(|run| run.ticket.id);
        self.runs
            .outbox
            .extend(held.into_iter().map(Dispatch::after_wait));
    }

    /// Ends every run that waits here, and has later ones end as they come.
    pub(super) fn begin_closing(&mut self, now: Now) {
        self.runs.is_closing = true;
        while let Some(run) = self.runs.delayed.pop_any() {
            self.runs.cancel(&mut self.slots, run, now);
        }
    }

    pub(super) fn log_discarded(&mut self) {
        for (job, runs) in std::mem::take(&mut self.runs.discarded) {
            let job = job.as_str();
            tracing::warn!(
                job,
                runs,
                "discarded unfinished runs, which were only in memory"
            );
        }
        let timetable = &self.slots.timetable;
        let cohorts = timetable.standings().map(|(id, _)| timetable.cohort(id));
        let one_shots = cohorts.filter(|cohort| cohort.timing.is_one_shot());
        let triggers: usize = one_shots.map(|cohort| cohort.members.len()).sum();
        if triggers > 0 {
            tracing::info!(triggers, "discarded one-shot triggers that had not fired");
        }
    }
}

/// Where a trigger that is set going now stands: still unarmed, if it has no tick.
fn arm(timing: &Timing, now: Now) -> Standing {
    timing
        .arm(now.on(Line::of(timing)))
        .map_or(Standing::Unarmed, Standing::Queued)
}
