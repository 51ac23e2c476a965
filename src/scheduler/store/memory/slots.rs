//! The jobs and triggers of the memory store, by number and by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slab::Slab;

use super::history::JobHistory;
use super::roster::Roster;
use super::time::Micros;
use super::timetable::{Timetable, TriggerId};
use super::waiting::JobId;
use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::job::definition::JobDefinition;
use crate::scheduler::job::handler::Handler;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::live::Run;
use crate::scheduler::store::backend::Stage;
use crate::scheduler::trigger::settings::TriggerSettings;

pub(super) struct JobSlot {
    pub(super) definition: Arc<JobDefinition>,
    /// `None` once the host is gone.
    pub(super) handler: Option<Handler>,
    pub(super) triggers: Roster,
    pub(super) history: Option<Box<JobHistory>>,
    /// Lower run ids belong to an earlier user of the slot.
    pub(super) first_run: RunId,
    pub(super) unfinished: u32,
    /// Its service is stopped, so its triggers and runs wait.
    pub(super) is_orphaned: bool,
    pub(super) paused: bool,
}

pub(super) struct TriggerSlot {
    pub(super) job: JobId,
    pub(super) settings: Arc<TriggerSettings>,
    /// The run that the next tick would overlap.
    pub(super) current: Option<Arc<Run>>,
    pub(super) previous: Micros,
    /// How many runs it has started.
    pub(super) fired: u32,
    pub(super) paused: bool,
}

impl TriggerSlot {
    pub(super) fn remaining(&self) -> Option<u32> {
        Some(self.settings.times?.saturating_sub(self.fired))
    }
}

#[derive(Default)]
pub(super) struct Slots {
    pub(super) jobs: Slab<JobSlot>,
    pub(super) triggers: Slab<TriggerSlot>,
    pub(super) by_key: BTreeMap<JobKey, JobId>,
    pub(super) timetable: Timetable,
    pub(super) all_paused: bool,
    pub(super) paused_groups: BTreeSet<String>,
    pub(super) stage: Stage,
}

impl Slots {
    pub(super) fn job(&self, id: JobId) -> &JobSlot {
        &self.jobs[id as usize]
    }

    pub(super) fn job_mut(&mut self, id: JobId) -> &mut JobSlot {
        &mut self.jobs[id as usize]
    }

    pub(super) fn trigger(&self, id: TriggerId) -> &TriggerSlot {
        &self.triggers[id as usize]
    }

    pub(super) fn trigger_mut(&mut self, id: TriggerId) -> &mut TriggerSlot {
        &mut self.triggers[id as usize]
    }

    pub(super) fn find_job(&self, key: &JobKey) -> Result<JobId> {
        self.by_key
            .get(key)
            .copied()
            .ok_or_else(|| SchedulerError::UnknownJob(key.clone()))
    }

    pub(super) fn find_trigger(&self, key: &JobKey, name: &str) -> Result<TriggerId> {
        let trigger = self.job(self.find_job(key)?).triggers.get(name);
        trigger.ok_or_else(|| SchedulerError::UnknownTrigger(key.clone(), name.into()))
    }

    /// The jobs whose keys start with `prefix` and come after `after`, in order.
    pub(super) fn range<'a>(
        &'a self,
        prefix: &'a str,
        after: &str,
    ) -> impl Iterator<Item = (&'a JobKey, JobId)> + use<'a> {
        use std::ops::Bound::{Excluded, Unbounded};
        // No key equals its group's prefix, since a name is never empty.
        let keys = self
            .by_key
            .range::<str, _>((Excluded(after.max(prefix)), Unbounded));
        keys.map(|(key, &id)| (key, id))
            .take_while(move |(key, _)| key.as_str().starts_with(prefix))
    }

    pub(super) fn is_paused(&self, job: &JobSlot) -> bool {
        let in_paused_group = || {
            job.definition
                .key
                .group()
                .is_some_and(|group| self.paused_groups.contains(group))
        };
        job.paused || self.all_paused || (!self.paused_groups.is_empty() && in_paused_group())
    }

    pub(super) fn has_reached(&self, stage: Stage, job: &JobSlot) -> bool {
        self.stage >= stage || job.definition.has_service
    }

    pub(super) fn may_run(&self, job: &JobSlot) -> bool {
        !job.is_orphaned && self.has_reached(Stage::Open, job)
    }

    pub(super) fn may_fire(&self, trigger: &TriggerSlot) -> bool {
        let job = self.job(trigger.job);
        !trigger.paused && !self.is_paused(job) && self.may_run(job)
    }

    pub(super) fn remove_trigger(&mut self, id: TriggerId) {
        self.timetable.remove(id);
        let trigger = self.triggers.remove(id as usize);
        self.job_mut(trigger.job)
            .triggers
            .remove(trigger.settings.name.as_str());
    }
}
