//! Runs that the runner has not been given yet, and who waits for runs to end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::sync::SetOnce;

use crate::scheduler::job::key::JobKey;
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::live::Run;
use crate::scheduler::run::record::Outcome;
use crate::scheduler::run::request::{KEY_LIFETIME, RunHandle};

pub(super) type JobId = u32;

/// Runs that wait for a steady time, out of jitter or for a retry, or else for the host or their
/// service to start.
#[derive(Default)]
pub(super) struct Delayed {
    runs: BTreeMap<(JobId, RunId), (Arc<Run>, Option<Timestamp>)>,
    queue: BTreeSet<(Timestamp, RunId, JobId)>,
}

impl Delayed {
    pub(super) fn insert(&mut self, job: JobId, run: Arc<Run>, until: Option<Timestamp>) {
        self.queue
            .extend(until.map(|until| (until, run.ticket.id, job)));
        self.runs.insert((job, run.ticket.id), (run, until));
    }

    pub(super) fn remove(&mut self, job: JobId, id: RunId) -> Option<Arc<Run>> {
        let (run, until) = self.runs.remove(&(job, id))?;
        if let Some(until) = until {
            self.queue.remove(&(until, id, job));
        }
        Some(run)
    }

    pub(super) fn first_due(&self) -> Option<Timestamp> {
        Some(self.queue.first()?.0)
    }

    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<Arc<Run>> {
        let &(_, id, job) = self.queue.first().filter(|(until, ..)| *until <= now)?;
        self.remove(job, id)
    }

    pub(super) fn pop_of(&mut self, job: JobId) -> Option<Arc<Run>> {
        let (&(owner, id), _) = self.runs.range((job, RunId::in_memory(0))..).next()?;
        (owner == job).then(|| self.remove(job, id))?
    }

    pub(super) fn pop_any(&mut self) -> Option<Arc<Run>> {
        let &(job, id) = self.runs.keys().next()?;
        self.remove(job, id)
    }

    /// Takes the runs of these jobs that wait for a start.
    pub(super) fn take_held(
        &mut self,
        jobs: RangeInclusive<JobId>,
    ) -> impl Iterator<Item = Arc<Run>> {
        let first = (*jobs.start(), RunId::in_memory(0));
        let last = (*jobs.end(), RunId::in_memory(u64::MAX));
        let held = self
            .runs
            .extract_if(first..=last, |_, (_, until)| until.is_none());
        held.map(|(_, (run, _))| run)
    }
}

/// The handles given out for requested runs.
#[derive(Default)]
pub(super) struct Requests {
    unfinished: HashMap<RunId, Arc<SetOnce<Outcome>>>,
    by_key: HashMap<RequestKey, RunHandle>,
    /// Steady times, oldest first.
    keyed_at: VecDeque<(Timestamp, RequestKey)>,
}

/// The job, what tells it from a removed job of the same key, and the idempotency key.
pub(super) type RequestKey = (JobKey, RunId, String);

impl Requests {
    pub(super) fn len(&self) -> usize {
        self.unfinished.len()
    }

    pub(super) fn open(&mut self, id: RunId) -> RunHandle {
        let source = self.unfinished.entry(id).or_default().clone();
        RunHandle {
            id,
            is_duplicate: false,
            source,
        }
    }

    pub(super) fn finish(&mut self, id: RunId, outcome: impl FnOnce() -> Outcome) {
        if !self.unfinished.is_empty()
            && let Some(cell) = self.unfinished.remove(&id)
        {
            _ = cell.set(outcome());
        }
    }

    pub(super) fn find(&mut self, key: &RequestKey, now: Timestamp) -> Option<RunHandle> {
        let has_expired =
            |(at, _): &mut (Timestamp, _)| at.duration_until(now).unsigned_abs() >= KEY_LIFETIME;
        while let Some((_, expired)) = self.keyed_at.pop_front_if(has_expired) {
            self.by_key.remove(&expired);
        }
        let first = self.by_key.get(key)?.clone();
        Some(RunHandle {
            is_duplicate: true,
            ..first
        })
    }

    pub(super) fn remember(&mut self, key: RequestKey, handle: RunHandle, now: Timestamp) {
        self.keyed_at.push_back((now, key.clone()));
        self.by_key.insert(key, handle);
    }
}
