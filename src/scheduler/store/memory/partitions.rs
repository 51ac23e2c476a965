//! The partitions that have runs, or are still paying for earlier ones.
//!
//! Each offers at most one run for admission, and only while its limits would let that start. So it
//! is charged at the real start, and goes to the back of the line after each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use slab::Slab;

use super::jobs::{JobId, runs_under};
use super::state::{MemoryState, Order};
use super::time::{Line, Now};
use crate::scheduler::model::{PartitionInfo, PartitionKey, Query, Run, RunId, RunState};
use crate::scheduler::rules::admit::{Candidate, Pool};
use crate::scheduler::rules::limits::PartitionView;
use crate::scheduler::rules::partition::{PartitionLoad, PartitionPolicy, Turn};
use crate::throttle::priority::Priority;

/// Times are on the steady line.
#[derive(Default)]
pub(super) struct Partitions {
    by_id: Slab<Partition>,
    by_key: BTreeMap<(JobId, PartitionKey), usize>,
    /// The unfinished runs, and the failed ones that hold an ordered partition.
    members: BTreeSet<(usize, RunId)>,
    /// Those that are ready, and that their jobs may start.
    ready: BTreeSet<(usize, Priority, RunId)>,
    timers: BTreeSet<(Timestamp, usize)>,
    /// Those whose offers may be out of date, in the order of their changes.
    changed: Vec<usize>,
    turns: u64,
}

struct Partition {
    key: (JobId, PartitionKey),
    load: PartitionLoad,
    offered: Option<Candidate>,
    timer: Option<Timestamp>,
}

impl Partitions {
    pub(super) fn first_due(&self) -> Option<Timestamp> {
        Some(self.timers.first()?.0)
    }

    fn find(&self, job: JobId, run: &Run) -> Option<usize> {
        self.by_key.get(&(job, run.partition.clone()?)).copied()
    }

    /// The run's partition, which is about to change.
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

    pub(super) fn set_member(&mut self, job: JobId, run: &Run, is_member: bool) -> bool {
        self.touch(job, run).is_some_and(|id| match is_member {
            true => self.members.insert((id, run.id)),
            false => self.members.remove(&(id, run.id)),
        })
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
            policy.start(&mut partition.load, now.steady);
            partition.offered = None;
        }
    }

    pub(super) fn end_attempt(&mut self, job: JobId, run: &Run, hold: Option<Duration>, now: Now) {
        if let Some(id) = self.touch(job, run) {
            let load = &mut self.by_id[id].load;
            load.running -= 1;
            hold.inspect(|&wait| load.hold(wait, now.steady));
        }
    }

    /// Follows a change of the job's limits, or its removal.
    pub(super) fn touch_all(&mut self, job: JobId) {
        let all = self.by_key.range((job, PartitionKey::default())..);
        (self.changed).extend(all.take_while(|(key, _)| key.0 == job).map(|(_, &id)| id));
    }

    /// Says whether one's time had come.
    pub(super) fn wake_one(&mut self, now: Now) -> bool {
        let is_due = self.first_due().is_some_and(|time| time <= now.steady);
        if is_due && let Some((_, id)) = self.timers.pop_first() {
            self.by_id[id].timer = None;
            self.changed.push(id);
        }
        is_due
    }

    fn oldest(&self, id: usize) -> Option<RunId> {
        runs_under(&self.members, id).next()
    }

    fn most_urgent(&self, id: usize) -> Option<RunId> {
        let first = self
            .ready
            .range((id, Priority::HIGHEST, RunId::stored(0))..)
            .next();
        first.filter(|it| it.0 == id).map(|it| it.2)
    }

    fn set_timer(&mut self, id: usize, time: Option<Timestamp>) {
        if let Some(old) = std::mem::replace(&mut self.by_id[id].timer, time) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(time.map(|time| (time, id)));
    }
}

impl MemoryState {
    /// Brings the offers of the partitions that have changed up to date, and drops the idle ones.
    pub(super) fn review_partitions(&mut self, now: Now) {
        for id in std::mem::take(&mut self.partitions.changed) {
            if self.partitions.by_id.contains(id) {
                self.review_partition(id, now);
            }
        }
    }

    fn review_partition(&mut self, id: usize, now: Now) {
        let partitions = &mut self.partitions;
        let job_id = partitions.by_id[id].key.0;
        let job = self.jobs.by_id.get(job_id).map(|job| &job.definition);
        let policy = job.map(|job| PartitionPolicy::of(&job.settings));
        let next = match policy.is_some_and(|it| it.is_ordered) {
            true => partitions.oldest(id),
            false => partitions.most_urgent(id),
        };
        let next = next.and_then(|run| Some((self.unfinished.get(&run)?.run.urgency(), run)));
        let next = next.filter(|&(priority, run)| partitions.ready.contains(&(id, priority, run)));
        let load = &mut partitions.by_id[id].load;
        let turn = policy.map(|it| it.turn(load, next.is_some(), now.steady));

        let before = partitions.by_id[id].offered;
        let offered = next.filter(|_| turn == Some(Turn::Now));
        if before.map(|it| (it.priority, it.id)) != offered {
            partitions.turns += 1;
            let offered = offered.map(|(priority, id)| Candidate {
                id,
                priority,
                pool: Pool::Bounded,
                turn: before.map_or(Some(partitions.turns), |it| it.turn),
            });
            partitions.by_id[id].offered = offered;
            let withdrawn = job.zip(before);
            (self.outbox).extend(withdrawn.map(|(job, run)| Order::Withdraw(job.key.clone(), run)));
            (self.outbox).extend(offered.map(|run| Order::Offer(job_id, Some(run))));
        }

        let is_empty = partitions.oldest(id).is_none();
        let timer = match turn {
            Some(Turn::At(time)) => Some(time),
            _ => partitions.by_id[id]
                .load
                .matters_until(now.steady)
                .filter(|_| is_empty),
        };
        partitions.set_timer(id, timer);
        if is_empty && timer.is_none() {
            partitions.by_key.remove(&partitions.by_id.remove(id).key);
        }
    }

    pub(super) fn list_partitions(&self, query: &Query, now: Now) -> Vec<PartitionInfo> {
        let list = |((job, key), &id): (&(JobId, PartitionKey), &usize)| {
            let job = &self.jobs.by_id.get(*job)?.definition.key;
            if !query.finds_job(job) || !query.finds_partition(Some(key)) {
                return None;
            }
            let members = runs_under(&self.partitions.members, id);
            let states = members.filter_map(|run| Some(self.unfinished.get(&run)?.run.state));
            let load = self.partitions.by_id[id].load;
            Some(PartitionInfo {
                job: job.clone(),
                key: key.to_string(),
                ready: states.filter(|&state| state == RunState::Ready).count() as u64,
                running: load.running as u64,
                held_by: self
                    .partitions
                    .oldest(id)
                    .filter(|run| !self.unfinished.contains_key(run)),
                held_until: load
                    .hold_ends(now.steady)
                    .map(|time| now.to_wall(Line::Steady, time)),
            })
        };
        let all = self.partitions.by_key.iter().filter_map(list);
        all.filter(|it| {
            it.ready + it.running > 0 || it.held_by.is_some() || it.held_until.is_some()
        })
        .collect()
    }

    pub(super) fn view_partition(&self, job: JobId, run: &Run, now: Now) -> Option<PartitionView> {
        let id = self.partitions.find(job, run)?;
        let state = |id| {
            self.unfinished
                .get(&id)
                .map_or(RunState::Failed, |it| it.run.state)
        };
        Some(PartitionView {
            load: self.partitions.by_id[id].load,
            oldest: self.partitions.oldest(id).map(|id| (id, state(id))),
            now: now.steady,
        })
    }
}
