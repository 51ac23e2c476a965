//! The partitions that have runs, or whose rate limit has not yet refilled.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use slab::Slab;

use super::jobs::{JobId, runs_under};
use super::time::Now;
use crate::scheduler::model::{PartitionKey, Run, RunId};
use crate::scheduler::rules::admit::Candidate;
use crate::scheduler::rules::partition::{PartitionLoad, PartitionPolicy};
use crate::throttle::priority::Priority;

/// Times are on the monotonic clock.
#[derive(Default)]
pub(super) struct Partitions {
    pub(super) by_id: Slab<Partition>,
    pub(super) by_key: BTreeMap<(JobId, PartitionKey), usize>,
    /// The unfinished runs, and the failed ones that are kept.
    pub(super) members: BTreeSet<(usize, RunId)>,
    /// The members that are ready, and that their jobs may start.
    pub(super) ready: BTreeSet<(usize, Priority, RunId)>,
    timers: BTreeSet<(Timestamp, usize)>,
    /// The partitions whose offers may be out of date, in the order in which they changed.
    pub(super) changed: Vec<usize>,
    pub(super) turns: u64,
}

pub(super) struct Partition {
    pub(super) key: (JobId, PartitionKey),
    pub(super) load: PartitionLoad,
    pub(super) offered: Option<Candidate>,
    timer: Option<Timestamp>,
}

impl Partitions {
    pub(super) fn first_due(&self) -> Option<Timestamp> {
        Some(self.timers.first()?.0)
    }

    pub(super) fn find(&self, job: JobId, run: &Run) -> Option<usize> {
        self.by_key.get(&(job, run.partition.clone()?)).copied()
    }

    /// Finds or creates the run's partition, and marks it as changed.
    fn touch(&mut self, job: JobId, run: &Run) -> Option<usize> {
        let known = self.by_key.entry((job, run.partition.clone()?));
        let id = *known.or_insert_with_key(|key| {
            self.by_id.insert(Partition {
                key: key.clone(),
                load: PartitionLoad::default(),
                offered: None,
                timer: None,
            })
        });
        self.changed.push(id);
        Some(id)
    }

    pub(super) fn set_member(&mut self, job: JobId, run: &Run, is_member: bool) {
        if let Some(id) = self.touch(job, run) {
            _ = match is_member {
                true => self.members.insert((id, run.id)),
                false => self.members.remove(&(id, run.id)),
            };
        }
    }

    pub(super) fn set_ready(&mut self, job: JobId, run: &Run, is_ready: bool) {
        if let Some(id) = self.touch(job, run) {
            _ = match is_ready {
                true => self.ready.insert((id, run.urgency(), run.id)),
                false => self.ready.remove(&(id, run.urgency(), run.id)),
            };
        }
    }

    pub(super) fn offers(&self, job: JobId, run: &Run) -> bool {
        let offered = self.find(job, run).and_then(|id| self.by_id[id].offered);
        offered.is_some_and(|offered| offered.id == run.id)
    }

    pub(super) fn start(&mut self, job: JobId, run: &Run, policy: PartitionPolicy, now: Now) {
        self.set_ready(job, run, false);
        if let Some(id) = self.find(job, run) {
            let partition = &mut self.by_id[id];
            policy.start(&mut partition.load, now.monotonic);
            partition.offered = None;
        }
    }

    pub(super) fn end_attempt(&mut self, job: JobId, run: &Run, hold: Option<Duration>, now: Now) {
        if let Some(id) = self.touch(job, run) {
            let load = &mut self.by_id[id].load;
            load.running -= 1;
            hold.inspect(|&wait| load.hold(wait, now.monotonic));
        }
    }

    pub(super) fn end_hold(&mut self, job: JobId, run: &Run) {
        if let Some(id) = self.touch(job, run) {
            self.by_id[id].load.held_until = 0;
        }
    }

    /// Marks all the job's partitions as changed, after the job's limits change or the job is removed.
    pub(super) fn touch_all(&mut self, job: JobId) {
        let all = self.by_key.range((job, PartitionKey::default())..);
        (self.changed).extend(all.take_while(|(key, _)| key.0 == job).map(|(_, &id)| id));
    }

    /// Marks the partition with the earliest timer as changed, if that timer is due. Returns whether it
    /// was.
    pub(super) fn wake_one(&mut self, now: Now) -> bool {
        let is_due = self.first_due().is_some_and(|time| time <= now.monotonic);
        if is_due && let Some((_, id)) = self.timers.pop_first() {
            self.by_id[id].timer = None;
            self.changed.push(id);
        }
        is_due
    }

    pub(super) fn oldest(&self, id: usize) -> Option<RunId> {
        runs_under(&self.members, id).next()
    }

    pub(super) fn most_urgent(&self, id: usize) -> Option<RunId> {
        let first = self
            .ready
            .range((id, Priority::HIGHEST, RunId::stored(0))..)
            .next();
        first.filter(|it| it.0 == id).map(|it| it.2)
    }

    pub(super) fn set_timer(&mut self, id: usize, time: Option<Timestamp>) {
        if let Some(old) = std::mem::replace(&mut self.by_id[id].timer, time) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(time.map(|time| (time, id)));
    }
}
