//! Changes to the jobs and triggers in memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::by_name::TriggersByName;
use super::entry::RunLocation;
use super::jobs::{JobEntry, JobId, TriggerEntry, runs_under};
use super::state::{ExecutorCommand, MemoryState};
use super::time::{ClockKind, Now};
use super::timetable::{TriggerId, TriggerState};
use crate::scheduler::executor::context::Handler;
use crate::scheduler::model::{
    Cancellation, JobDefinition, JobKey, Result, RunId, RunState, Scope, Timing, Trigger,
};
use crate::scheduler::rules::command::Command;
use crate::scheduler::rules::declare::{self, Origin, Put};
use crate::scheduler::rules::fire::TriggerProgress;
use crate::scheduler::store::backend::{HostStage, NewJob};

impl MemoryState {
    pub(super) fn put_job(&mut self, new: NewJob, put: Put, now: Now) -> Result {
        let (key, has_service) = (&new.definition.key, new.definition.has_service);
        let found = self.jobs.by_key.get(key).copied();
        let is_adopted = found
            .map(|id| &self.jobs.by_id[id])
            .is_some_and(|job| job.is_orphaned && (has_service || job.handler.is_none()));
        if !is_adopted && !put.allows(found.is_some()) {
            self.retired.extend(new.handler);
            return Err(put.refusal_of_job(key));
        }
        let id = match found {
            Some(id) => {
                let job = &mut self.jobs.by_id[id];
                let definition = Arc::make_mut(&mut job.definition);
                definition.settings = new.definition.settings;
                definition.has_service |= has_service;
                (self.retired).extend(std::mem::replace(&mut job.handler, new.handler));
                self.outbox.push(ExecutorCommand::Offer(id, None));
                self.partitions.touch_all(id);
                id
            }
            None => self.insert_job(new.definition, new.handler),
        };
        for trigger in new.triggers {
            self.set_trigger(id, trigger, Origin::Job, now);
        }
        if is_adopted {
            self.set_orphaned(id, false, now);
        }
        Ok(())
    }

    fn insert_job(&mut self, definition: JobDefinition, handler: Option<Handler>) -> JobId {
        let key = definition.key.clone();
        let id = self.jobs.by_id.insert(JobEntry {
            definition: Arc::new(definition),
            handler,
            triggers: TriggersByName::default(),
            history: None,
            unfinished: 0,
            running: 0,
            unlimited: 0,
            is_orphaned: false,
            is_paused: false,
        });
        self.jobs.by_key.insert(key, id);
        id
    }

    /// Finds the job, or creates a placeholder with no handler, which is filled in when the job is added.
    pub(super) fn find_or_expect_job(&mut self, key: &JobKey, now: Now) -> JobId {
        self.jobs.find(key).unwrap_or_else(|_| {
            if self.jobs.stage == HostStage::Open {
                let job = key.as_str();
                tracing::warn!(job, "runs are waiting, and this job has not been added");
            }
            let id = self.insert_job(JobDefinition::plain(key.clone()), None);
            self.set_orphaned(id, true, now);
            id
        })
    }

    pub(super) fn set_orphaned(&mut self, id: JobId, is_orphaned: bool, now: Now) {
        self.jobs.by_id[id].is_orphaned = is_orphaned;
        match is_orphaned {
            true => self.jobs.orphans.insert(id),
            false => self.jobs.orphans.remove(&id),
        };
        self.review(id, now);
    }

    pub(super) fn remove_job(&mut self, key: &JobKey, now: Now) -> Result {
        let id = self.jobs.find(key)?;
        for trigger in Vec::from_iter(self.jobs.by_id[id].triggers.ids()) {
            self.jobs.remove_trigger(trigger);
        }
        // Cancel the runs that are not ready first, so that no cancellation unblocks one of them.
        let waiting =
            [false, true].map(|is_ready| Vec::from_iter(runs_under(&self.waiting, (id, is_ready))));
        for run in waiting.into_iter().flat_map(|runs| runs.into_iter().rev()) {
            self.command(run, Command::Cancel(Cancellation::Caller), None, now);
        }
        for run in self.finished.of_job(id) {
            self.command(run, Command::Discard, None, now);
            self.finished.drop_run(run);
        }
        // Withdraw the partitions' offers now, while the job's key is still available for admission.
        self.review_partitions(now);
        self.jobs.by_key.remove(key);
        self.jobs.orphans.remove(&id);
        if let Some(job) = self.jobs.by_id.remove(id) {
            self.retired.extend(job.handler);
            (job.history.into_iter()).for_each(|history| self.archive.forget(*history));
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
        let (job, name) = (self.jobs.find(key)?, trigger.settings.name.as_str());
        if !put.allows(self.jobs.by_id[job].triggers.get(name).is_some()) {
            return Err(put.refusal_of_trigger(key, name));
        }
        self.set_trigger(job, trigger, Origin::Call, now);
        Ok(())
    }

    fn set_trigger(&mut self, job_id: JobId, new: Trigger, origin: Origin, now: Now) {
        let (jobs, priority) = (&mut self.jobs, new.settings.priority);
        let (job, name) = (&mut jobs.by_id[job_id], new.settings.name.as_str());
        let id = match job.triggers.get(name) {
            Some(id) => {
                let trigger = &mut jobs.triggers[id];
                let old = (&*jobs.timetable.of(id).timing, trigger.settings.times);
                // When a job's service starts again, its triggers' delays count from that start.
                let counts_afresh = job.is_orphaned && new.timing.is_monotonic();
                let keeps_its_time = !counts_afresh && declare::keeps_its_time(old, &new, origin);
                trigger.settings = new.settings.clone();
                if keeps_its_time {
                    return jobs.timetable.set_priority(id, priority);
                }
                trigger.start_afresh();
                jobs.timetable.remove(id);
                id
            }
            None => {
                let id = (jobs.triggers).insert(TriggerEntry::new(job_id, new.settings.clone()));
                job.triggers.insert(name, id);
                id
            }
        };
        let timing = Arc::new(new.timing);
        if !jobs.has_reached(HostStage::Armed, &jobs.by_id[job_id]) {
            return (jobs.timetable).insert(id, timing, priority, TriggerState::Unarmed);
        }
        let state = arm(&timing, jobs.triggers[id].progress(), now);
        jobs.timetable.insert(id, timing, priority, state);
        self.announce(id, now);
    }

    /// Reports a trigger that has just been armed, or removes it if it has no tick.
    fn announce(&mut self, id: TriggerId, now: Now) {
        let (trigger, group) = (&self.jobs.triggers[id], self.jobs.timetable.of(id));
        let job = &self.jobs.by_id[trigger.job].definition.key;
        let name = trigger.settings.name.as_str();
        if let TriggerState::Queued(cursor) = group.state {
            let at = now.to_wall(ClockKind::of(&group.timing), cursor.next);
            self.reporter.scheduled(job, Some(name), at);
        } else {
            self.reporter.has_no_ticks(job, name);
            self.jobs.remove_trigger(id);
        }
    }

    pub(super) fn set_paused(&mut self, scope: &Scope, paused: bool, now: Now) -> Result {
        let jobs = &mut self.jobs;
        let flip = |switch: &mut bool| std::mem::replace(switch, paused) != paused;
        let ids = match scope {
            Scope::All if flip(&mut jobs.all_paused) => Vec::from_iter(jobs.by_id.keys()),
            Scope::Group(group) if jobs.paused_groups.contains(group) != paused => {
                match paused {
                    true => jobs.paused_groups.insert(group.clone()),
                    false => jobs.paused_groups.remove(group),
                };
                let prefix = format!("{group}/");
                jobs.range(&prefix, "").map(|(_, id)| id).collect()
            }
            Scope::All | Scope::Group(_) => Vec::new(),
            Scope::Job(key) => {
                let id = jobs.find(key)?;
                Vec::from_iter(flip(&mut jobs.by_id[id].is_paused).then_some(id))
            }
            Scope::Trigger(key, name) => {
                let id = jobs.find_trigger(key, name)?;
                if flip(&mut jobs.triggers[id].is_paused) && !paused {
                    self.note_resume(id, now);
                    self.unpark(id);
                }
                Vec::new()
            }
        };
        for id in ids {
            if !paused {
                let triggers = Vec::from_iter(self.jobs.by_id[id].triggers.ids());
                (triggers.into_iter()).for_each(|trigger| self.note_resume(trigger, now));
            }
            self.review(id, now);
        }
        Ok(())
    }

    /// Sets the global pause and the set of paused groups.
    pub(super) fn mirror_pauses(&mut self, all: bool, groups: Vec<String>, now: Now) -> Result {
        let (groups, before) = (BTreeSet::from_iter(groups), self.jobs.paused_groups.clone());
        for group in groups.symmetric_difference(&before) {
            self.set_paused(&Scope::group(group), groups.contains(group), now)?;
        }
        self.set_paused(&Scope::All, all, now)
    }

    fn note_resume(&mut self, id: TriggerId, now: Now) {
        let clock_kind = ClockKind::of(&self.jobs.timetable.of(id).timing);
        self.jobs.triggers[id].resumed_at = now.on(clock_kind).into();
    }

    /// Queues a parked trigger. If it still may not fire, it is parked again when it is next due.
    fn unpark(&mut self, id: TriggerId) {
        if let TriggerState::Parked(cursor) = self.jobs.timetable.of(id).state {
            (self.jobs.timetable).move_trigger(id, TriggerState::Queued(cursor));
        }
    }

    /// Updates the job's triggers and ready runs after a change in whether the job may fire and run.
    fn review(&mut self, id: JobId, now: Now) {
        for trigger in Vec::from_iter(self.jobs.by_id[id].triggers.ids()) {
            self.unpark(trigger);
        }
        self.review_runs(runs_under(&self.waiting, (id, true)).collect(), now);
    }

    fn review_runs(&mut self, mut runs: Vec<RunId>, now: Now) {
        runs.retain(|id| {
            let entry = &self.unfinished[*id];
            let is_offered = matches!(
                entry.position,
                RunLocation::Offered(_) | RunLocation::InPartition
            );
            entry.run.state == RunState::Ready && is_offered != self.may_start(entry)
        });
        runs.into_iter().for_each(|run| self.requeue(run, now));
    }

    pub(super) fn advance(&mut self, stage: HostStage, now: Now) {
        if stage == HostStage::Stopping {
            return self.close(now);
        }
        self.jobs.stage = stage;
        for (id, state) in Vec::from_iter(self.jobs.timetable.states()) {
            let group = self.jobs.timetable.group(id);
            match state {
                TriggerState::Unarmed => {
                    let members = group.members.clone();
                    let state = arm(&group.timing, TriggerProgress::default(), now);
                    self.jobs.timetable.move_group(id, state);
                    (members.into_iter()).for_each(|trigger| self.announce(trigger, now));
                }
                TriggerState::Parked(cursor) => {
                    (self.jobs.timetable).move_group(id, TriggerState::Queued(cursor));
                }
                _ => {}
            }
        }
        self.review_runs(
            self.unfinished.below(None).map(|it| it.run.id).collect(),
            now,
        );
    }

    /// Cancels every waiting run. From now on, any run that would have to wait is cancelled too.
    pub(super) fn close(&mut self, now: Now) {
        self.is_closing = true;
        while let Some(&(_, run)) = self.waiting.last() {
            self.requeue(run, now);
        }
    }

    pub(super) fn log_discarded(&mut self) {
        for (job, runs) in std::mem::take(&mut self.discarded) {
            let job = job.as_str();
            tracing::warn!(
                job,
                runs,
                "discarded unfinished runs, which were only in memory"
            );
        }
        let timetable = &self.jobs.timetable;
        let groups = timetable.states().map(|(id, _)| timetable.group(id));
        let one_shots = groups.filter(|group| group.timing.is_one_shot());
        let triggers: usize = one_shots.map(|group| group.members.len()).sum();
        if triggers > 0 {
            tracing::info!(triggers, "discarded one-shot triggers that had not fired");
        }
    }
}

/// The state of a trigger that is armed at `now`. It stays `Unarmed` if it has no tick.
fn arm(timing: &Timing, progress: TriggerProgress, now: Now) -> TriggerState {
    let clock_kind = ClockKind::of(timing);
    let previous = progress.previous.filter(|_| clock_kind == ClockKind::Wall);
    declare::arm(timing, previous, now.on(clock_kind))
        .map_or(TriggerState::Unarmed, TriggerState::Queued)
}
