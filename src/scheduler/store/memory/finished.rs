//! The runs that have finished and can still be looked up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;
use jiff::Timestamp;

use super::jobs::{JobId, runs_under};
use crate::scheduler::model::{Outcome, Retention, Run, RunId, RunRecord, RunState};

const MAX_FAILED: usize = 1000;

pub(super) struct Finished {
    pub(super) run: Run,
    pub(super) job: JobId,
    /// As JSON, which takes a fraction of the room.
    pub(super) data: Option<String>,
    pub(super) attempts: VecDeque<RunRecord>,
    pub(super) outcome: Outcome,
    pub(super) ended_at: Timestamp,
    /// On the steady line.
    pub(super) kept_since: Timestamp,
}

impl Finished {
    fn bytes(&self) -> usize {
        let attempts: usize = self.attempts.iter().map(RunRecord::bytes).sum();
        attempts + self.data.as_ref().map_or(0, String::len)
    }
}

#[derive(Default)]
pub(super) struct FinishedRuns {
    pub(super) retention: Retention,
    pub(super) by_id: BTreeMap<RunId, Box<Finished>>,
    by_job: BTreeSet<(JobId, RunId)>,
    /// Those that `retention` bounds, oldest first, and their bytes.
    retained: BTreeSet<(Timestamp, RunId)>,
    bytes: usize,
    /// When there are too many of these, the job that has the most gives up its oldest. So a job
    /// that fails every second does not push out the one failed payment.
    failed: HashMap<JobId, BTreeSet<RunId>>,
    /// Each job's count of failed runs, and its oldest. The last is the next to go.
    ranking: BTreeSet<(usize, Reverse<RunId>)>,
}

impl FinishedRuns {
    pub(super) fn failed(&self) -> usize {
        self.by_id.len() - self.retained.len()
    }

    pub(super) fn insert(&mut self, finished: Finished) {
        let (id, now) = (finished.run.id, finished.kept_since);
        if finished.run.state == RunState::Failed {
            self.change_failed(finished.job, |ids| ids.insert(id));
        } else {
            self.retained.insert((now, id));
            self.bytes += finished.bytes();
        }
        self.by_job.insert((finished.job, id));
        self.by_id.insert(id, Box::new(finished));
        if self.failed() > MAX_FAILED
            && let Some(&(_, Reverse(oldest))) = self.ranking.last()
        {
            self.remove(oldest);
        }
        self.prune(now);
    }

    pub(super) fn prune(&mut self, now: Timestamp) {
        while let Some(&(since, id)) = self.retained.first()
            && (self.retained.len() > self.retention.max_runs
                || self.bytes > self.retention.max_bytes
                || since.duration_until(now).unsigned_abs() >= self.retention.max_age)
        {
            self.remove(id);
        }
    }

    pub(super) fn remove(&mut self, id: RunId) -> Option<Box<Finished>> {
        let finished = self.by_id.remove(&id)?;
        self.by_job.remove(&(finished.job, id));
        if self.retained.remove(&(finished.kept_since, id)) {
            self.bytes -= finished.bytes();
        } else {
            self.change_failed(finished.job, |ids| ids.remove(&id));
        }
        Some(finished)
    }

    pub(super) fn remove_job(&mut self, job: JobId) {
        for id in Vec::from_iter(runs_under(&self.by_job, job)) {
            self.remove(id);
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
