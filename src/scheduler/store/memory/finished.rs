//! The runs that have finished and can still be looked up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;
use jiff::Timestamp;

use super::jobs::{JobId, runs_under};
use super::relations::RunRelations;
use crate::scheduler::model::{Outcome, Retention, Run, RunId, RunRecord, RunState};
use crate::scheduler::rules::after::PredecessorState;

const MAX_FAILED: usize = 1000;
const MAX_FORGOTTEN: usize = 100_000;

pub(super) struct Finished {
    pub(super) run: Run,
    pub(super) job: JobId,
    /// Encoded as JSON, which takes a fraction of the memory.
    pub(super) input: Option<String>,
    pub(super) relations: Option<Box<RunRelations>>,
    pub(super) attempts: VecDeque<RunRecord>,
    pub(super) outcome: Outcome,
    pub(super) ended_at: Timestamp,
    /// On the monotonic clock.
    pub(super) kept_since: Timestamp,
}

impl Finished {
    fn bytes(&self) -> usize {
        let attempts: usize = self.attempts.iter().map(RunRecord::bytes).sum();
        let values = self.relations.iter().flat_map(|it| it.values.values());
        attempts + values.chain(&self.input).map(String::len).sum::<usize>()
    }
}

#[derive(Default)]
pub(super) struct FinishedRuns {
    pub(super) retention: Retention,
    pub(super) by_id: BTreeMap<RunId, Box<Finished>>,
    by_job: BTreeSet<(JobId, RunId)>,
    /// How many have failed.
    pub(super) failed_runs: usize,
    /// The number of pins on each run, which may still be unfinished. A pinned run is exempt from the
    /// limits on kept runs.
    pins: HashMap<RunId, usize>,
    /// The runs that `retention` applies to, oldest first. `bytes` is their total size.
    retained: BTreeSet<(Timestamp, RunId)>,
    bytes: usize,
    /// Each job's unpinned failed runs. When there are too many, the job with the most loses its oldest,
    /// so a job that fails every second does not evict another job's only failure.
    failed: HashMap<JobId, BTreeSet<RunId>>,
    bounded_failed_runs: usize,
    has_dropped_failed_run: bool,
    /// Each job's number of failed runs, and its oldest failed run. The last entry is evicted next.
    ranking: BTreeSet<(usize, Reverse<RunId>)>,
    /// The runs that are no longer kept and did not succeed. Any other finished run that is not kept did
    /// succeed, provided that its id is above `known_after`.
    forgotten: BTreeSet<RunId>,
    known_after: Option<RunId>,
    /// Failed runs that have been dropped, and have yet to be removed from their partitions.
    pub(super) left_partitions: Vec<(JobId, Run)>,
}

impl FinishedRuns {
    pub(super) fn after(last: RunId) -> Self {
        Self {
            known_after: Some(last),
            ..Self::default()
        }
    }

    /// How a finished run ended, whether or not it is still kept. `None` if that is no longer known.
    pub(super) fn ending_of(&self, id: RunId) -> Option<PredecessorState> {
        match self.by_id.get(&id) {
            Some(finished) => Some(finished.run.state.into()),
            None if self.forgotten.contains(&id) => Some(PredecessorState::Gone),
            None => (Some(id) > self.known_after).then_some(PredecessorState::Succeeded),
        }
    }

    pub(super) fn insert(&mut self, finished: Finished) {
        let (id, now) = (finished.run.id, finished.kept_since);
        self.failed_runs += usize::from(finished.run.state == RunState::Failed);
        self.by_job.insert((finished.job, id));
        self.by_id.insert(id, Box::new(finished));
        self.set_bounded(id, true);
        self.prune(now);
    }

    pub(super) fn prune(&mut self, now: Timestamp) {
        while self.bounded_failed_runs > MAX_FAILED
            && let Some(&(_, Reverse(oldest))) = self.ranking.last()
        {
            if !std::mem::replace(&mut self.has_dropped_failed_run, true) {
                tracing::warn!(
                    "memory keeps {MAX_FAILED} failed runs; dropping the oldest from now on"
                );
            }
            self.drop_run(oldest);
        }
        while let Some(&(since, id)) = self.retained.first()
            && (self.retained.len() > self.retention.max_runs
                || self.bytes > self.retention.max_bytes
                || since.duration_until(now).unsigned_abs() >= self.retention.max_age)
        {
            self.drop_run(id);
        }
    }

    /// Removes and returns a run, for example so that it can be retried.
    pub(super) fn take(&mut self, id: RunId) -> Option<Box<Finished>> {
        self.set_bounded(id, false);
        let finished = self.by_id.remove(&id)?;
        self.by_job.remove(&(finished.job, id));
        self.failed_runs -= usize::from(finished.run.state == RunState::Failed);
        Some(finished)
    }

    pub(super) fn drop_run(&mut self, id: RunId) {
        if let Some(finished) = self.take(id) {
            let after = finished.relations.iter().flat_map(|it| &it.after);
            after.for_each(|earlier| self.unpin(earlier.id));
            self.forget(&finished.run);
            let is_member =
                finished.run.state == RunState::Failed && finished.run.partition.is_some();
            (self.left_partitions).extend(is_member.then_some((finished.job, finished.run)));
        }
    }

    /// Records only whether the run succeeded, for a run that is not kept.
    pub(super) fn forget(&mut self, run: &Run) {
        if run.state != RunState::Succeeded {
            self.forgotten.insert(run.id);
        }
        if self.forgotten.len() > MAX_FORGOTTEN {
            self.known_after = self.known_after.max(self.forgotten.pop_first());
        }
    }

    pub(super) fn of_job(&self, job: JobId) -> Vec<RunId> {
        runs_under(&self.by_job, job).collect()
    }

    pub(super) fn is_pinned(&self, id: RunId) -> bool {
        self.pins.contains_key(&id)
    }

    pub(super) fn pin(&mut self, id: RunId) {
        self.set_bounded(id, false);
        *self.pins.entry(id).or_default() += 1;
    }

    pub(super) fn unpin(&mut self, id: RunId) {
        match self.pins.get_mut(&id) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.pins.remove(&id),
        }
        self.set_bounded(id, true);
    }

    /// Adds a run to, or removes it from, the runs that count towards the limits. Ignores a pinned run.
    fn set_bounded(&mut self, id: RunId, is_bounded: bool) {
        let Some(finished) = self.by_id.get(&id).filter(|_| !self.is_pinned(id)) else {
            return;
        };
        let (job, key) = (finished.job, (finished.kept_since, id));
        match (finished.run.state, is_bounded) {
            (RunState::Failed, true) => {
                self.bounded_failed_runs += 1;
                self.change_failed(job, |ids| ids.insert(id));
            }
            (RunState::Failed, false) => {
                self.bounded_failed_runs -= 1;
                self.change_failed(job, |ids| ids.remove(&id));
            }
            (_, true) => {
                self.bytes += finished.bytes();
                self.retained.insert(key);
            }
            (_, false) => {
                self.bytes -= finished.bytes();
                self.retained.remove(&key);
            }
        }
    }

    fn change_failed(&mut self, job: JobId, change: impl FnOnce(&mut BTreeSet<RunId>) -> bool) {
        let rank = |ids: &BTreeSet<RunId>| Some((ids.len(), Reverse(*ids.first()?)));
        let mut ids = self.failed.remove(&job).unwrap_or_default();
        if let Some(old) = rank(&ids) {
            self.ranking.remove(&old);
        }
        change(&mut ids);
        if let Some(new) = rank(&ids) {
            self.ranking.insert(new);
            self.failed.insert(job, ids);
        }
    }
}
