//! The jobs and triggers of the memory store, by id and by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slotmap::SlotMap;

use super::by_name::TriggersByName;
use super::history::JobHistory;
use super::time::Micros;
use super::timetable::{Timetable, TriggerId};
use crate::scheduler::executor::context::Handler;
use crate::scheduler::model::{
    JobDefinition, JobKey, Result, RunId, SchedulerError, TriggerSettings,
};
use crate::scheduler::rules::admit::JobLimits;
use crate::scheduler::rules::fire::TriggerProgress;
use crate::scheduler::store::backend::HostStage;

slotmap::new_key_type! {
    pub(super) struct JobId;
}

pub(super) struct JobEntry {
    pub(super) definition: Arc<JobDefinition>,
    /// `None` once the host is gone.
    pub(super) handler: Option<Handler>,
    pub(super) triggers: TriggersByName,
    pub(super) history: Option<Box<JobHistory>>,
    pub(super) unfinished: u32,
    pub(super) running: u32,
    /// How many of the running runs bypassed admission.
    pub(super) unlimited: u32,
    /// The job's service has stopped, or the job has not been added yet, so its triggers and runs wait.
    pub(super) is_orphaned: bool,
    pub(super) is_paused: bool,
}

impl JobEntry {
    /// Loads what a run will need into the CPU cache. In a loop over jobs, the cache misses then overlap.
    pub(super) fn prefetch(&self) {
        let oldest = (self.history.as_ref()).and_then(|it| Some(it.entries.back()?.id));
        std::hint::black_box((self.handler.as_ref().map(Arc::strong_count), oldest));
    }

    pub(super) fn limits(&self) -> JobLimits<'_> {
        let settings = &self.definition.settings;
        JobLimits {
            key: &self.definition.key,
            is_stored: false,
            max_concurrency: (settings.max_concurrency).map(|it| it.saturating_sub(self.unlimited)),
            throttle: settings.throttle.as_deref(),
        }
    }
}

pub(super) struct TriggerEntry {
    pub(super) job: JobId,
    pub(super) settings: Arc<TriggerSettings>,
    /// When the trigger was last resumed, on the clock that its timing uses.
    pub(super) resumed_at: Micros,
    pub(super) is_paused: bool,
    previous: Micros,
    fired: u32,
    is_skipping: bool,
}

impl TriggerEntry {
    pub(super) fn new(job: JobId, settings: Arc<TriggerSettings>) -> Self {
        Self {
            job,
            settings,
            resumed_at: Micros::NEVER,
            is_paused: false,
            previous: Micros::NEVER,
            fired: 0,
            is_skipping: false,
        }
    }

    pub(super) fn progress(&self) -> TriggerProgress {
        TriggerProgress {
            previous: self.previous.get(),
            fired: self.fired,
            is_skipping: self.is_skipping,
        }
    }

    pub(super) fn start_afresh(&mut self) {
        (self.fired, self.resumed_at) = (0, Micros::NEVER);
    }

    pub(super) fn set_progress(&mut self, progress: TriggerProgress) {
        self.previous = progress.previous.map_or(Micros::NEVER, Micros::from);
        (self.fired, self.is_skipping) = (progress.fired, progress.is_skipping);
    }
}

#[derive(Default)]
pub(super) struct Jobs {
    pub(super) by_id: SlotMap<JobId, JobEntry>,
    pub(super) by_key: BTreeMap<JobKey, JobId>,
    pub(super) triggers: SlotMap<TriggerId, TriggerEntry>,
    pub(super) timetable: Timetable,
    pub(super) all_paused: bool,
    pub(super) paused_groups: BTreeSet<String>,
    pub(super) orphans: BTreeSet<JobId>,
    pub(super) stage: HostStage,
}

impl Jobs {
    pub(super) fn find(&self, key: &JobKey) -> Result<JobId> {
        let id = self.by_key.get(key).copied();
        id.ok_or_else(|| SchedulerError::UnknownJob(key.clone()))
    }

    pub(super) fn find_trigger(&self, key: &JobKey, name: &str) -> Result<TriggerId> {
        let trigger = self.by_id[self.find(key)?].triggers.get(name);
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

    pub(super) fn is_paused(&self, job: &JobEntry) -> bool {
        let in_paused_group = || {
            let group = job.definition.key.group();
            group.is_some_and(|group| self.paused_groups.contains(group))
        };
        job.is_paused || self.all_paused || (!self.paused_groups.is_empty() && in_paused_group())
    }

    pub(super) fn has_reached(&self, stage: HostStage, job: &JobEntry) -> bool {
        self.stage >= stage || job.definition.has_service
    }

    /// Whether the job's code is available, and the host's start-up has got far enough to run it.
    pub(super) fn is_served(&self, job: &JobEntry) -> bool {
        !job.is_orphaned && self.has_reached(HostStage::Open, job)
    }

    pub(super) fn may_fire(&self, trigger: &TriggerEntry) -> bool {
        let job = &self.by_id[trigger.job];
        !trigger.is_paused && !self.is_paused(job) && self.is_served(job)
    }

    pub(super) fn remove_trigger(&mut self, id: TriggerId) {
        self.timetable.remove(id);
        if let Some(trigger) = self.triggers.remove(id) {
            let name = trigger.settings.name.as_str();
            self.by_id[trigger.job].triggers.remove(name);
        }
    }
}

/// The runs that a set lists under `key`, oldest first.
pub(super) fn runs_under<K: Ord + Copy>(
    set: &BTreeSet<(K, RunId)>,
    key: K,
) -> impl Iterator<Item = RunId> {
    let all = (key, RunId::in_memory(0))..=(key, RunId::in_memory(u64::MAX));
    set.range(all).map(|&(_, id)| id)
}
