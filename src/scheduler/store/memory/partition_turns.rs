//! Which run each partition offers for admission, and how partitions appear in listings.
//!
//! A partition offers at most one run, and only while its limits would let that run start. So its rate is
//! charged when the run really starts, and it goes to the back of the queue after each start.

use super::jobs::{JobId, runs_under};
use super::state::{ExecutorCommand, MemoryState};
use super::time::{ClockKind, Now};
use crate::scheduler::model::{JobDefinition, PartitionInfo, PartitionKey, Query, Run, RunState};
use crate::scheduler::rules::admit::{Candidate, SlotKind};
use crate::scheduler::rules::limits::PartitionView;
use crate::scheduler::rules::partition::{PartitionPolicy, PartitionReadiness};

impl MemoryState {
    /// Brings the offers of the partitions that have changed up to date, and drops the idle ones.
    pub(super) fn review_partitions(&mut self, now: Now) {
        for (job, run) in self.finished.left_partitions.drain(..) {
            self.partitions.set_member(job, &run, false);
        }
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
        let next = next.and_then(|run| Some((self.unfinished.get(run)?.run.urgency(), run)));
        let next = next.filter(|&(priority, run)| partitions.ready.contains(&(id, priority, run)));
        let load = &mut partitions.by_id[id].load;
        let turn = policy.map(|it| it.turn(load, next.is_some(), now.monotonic));

        let before = partitions.by_id[id].offered;
        let offered = next.filter(|_| turn == Some(PartitionReadiness::Now));
        if before.map(|it| (it.priority, it.id)) != offered {
            partitions.turns += 1;
            let offered = offered.map(|(priority, id)| Candidate {
                id,
                priority,
                pool: SlotKind::Bounded,
                turn: before.map_or(Some(partitions.turns), |it| it.turn),
            });
            partitions.by_id[id].offered = offered;
            let withdrawn = job.zip(before);
            (self.outbox).extend(
                withdrawn.map(|(job, run)| ExecutorCommand::Withdraw(job.key.clone(), run)),
            );
            (self.outbox).extend(offered.map(|run| ExecutorCommand::Offer(job_id, Some(run))));
        }

        let is_empty = partitions.oldest(id).is_none();
        let timer = match turn {
            Some(PartitionReadiness::At(time)) => Some(time),
            _ => partitions.by_id[id]
                .load
                .matters_until(now.monotonic)
                .filter(|_| is_empty),
        };
        partitions.set_timer(id, timer);
        if is_empty && timer.is_none() {
            partitions.by_key.remove(&partitions.by_id.remove(id).key);
        }
    }

    pub(super) fn list_partitions(&self, query: &Query, now: Now) -> Vec<PartitionInfo> {
        let list = |((job, key), &id): (&(JobId, PartitionKey), &usize)| {
            let JobDefinition {
                key: job, settings, ..
            } = &*self.jobs.by_id.get(*job)?.definition;
            if !query.finds_job(job) || !query.finds_partition(Some(key)) {
                return None;
            }
            let members = runs_under(&self.partitions.members, id);
            let states = members.filter_map(|run| Some(self.unfinished.get(run)?.run.state));
            let load = self.partitions.by_id[id].load;
            Some(PartitionInfo {
                job: job.clone(),
                key: key.to_string(),
                ready: states.filter(|&state| state == RunState::Ready).count() as u64,
                running: load.running as u64,
                held_by: self.partitions.oldest(id).filter(|run| {
                    settings.ordered_per_partition && self.unfinished.get(*run).is_none()
                }),
                held_until: load
                    .hold_ends(now.monotonic)
                    .map(|time| now.to_wall(ClockKind::Monotonic, time)),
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
                .get(id)
                .map_or(RunState::Failed, |it| it.run.state)
        };
        Some(PartitionView {
            load: self.partitions.by_id[id].load,
            oldest: self.partitions.oldest(id).map(|id| (id, state(id))),
            now: now.monotonic,
        })
    }
}
