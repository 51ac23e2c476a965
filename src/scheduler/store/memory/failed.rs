//! The runs that failed for good, kept so that they can be tried again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::scheduler::job::key::JobKey;
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::live::Ticket;
use crate::scheduler::run::record::RunRecord;

const MAX_RUNS: usize = 1000;

/// When it is full, the job that has the most gives up its oldest. So a job that fails every second
/// does not push out the one failed payment.
#[derive(Default)]
pub(super) struct FailedRuns {
    runs: BTreeMap<RunId, (Ticket, RunRecord)>,
    by_job: HashMap<JobKey, BTreeSet<RunId>>,
    /// Each job's count and oldest run. The last is the next to go.
    ranking: BTreeSet<(usize, Reverse<RunId>)>,
}

impl FailedRuns {
    pub(super) fn len(&self) -> usize {
        self.runs.len()
    }

    pub(super) fn newest_first(&self) -> impl Iterator<Item = &(Ticket, RunRecord)> {
        self.runs.values().rev()
    }

    pub(super) fn insert(&mut self, ticket: Ticket, record: RunRecord) {
        self.change_ids(&record.job, |ids| ids.insert(ticket.id));
        self.runs.insert(ticket.id, (ticket, record));
        if self.runs.len() > MAX_RUNS
            && let Some(&(_, Reverse(oldest))) = self.ranking.last()
        {
            self.remove(&oldest);
        }
    }

    pub(super) fn remove(&mut self, id: &RunId) -> Option<(Ticket, RunRecord)> {
        let (ticket, record) = self.runs.remove(id)?;
        self.change_ids(&record.job, |ids| ids.remove(id));
        Some((ticket, record))
    }

    pub(super) fn forget(&mut self, job: &JobKey) {
        for id in self.change_ids(job, std::mem::take) {
            self.runs.remove(&id);
        }
    }

    fn change_ids<T>(&mut self, job: &JobKey, change: impl FnOnce(&mut BTreeSet<RunId>) -> T) -> T {
        let rank = |ids: &BTreeSet<RunId>| Some((ids.len(), Reverse(*ids.first()?)));
        let mut ids = self.by_job.remove(job).unwrap_or_default();
        if let Some(old) = rank(&ids) {
            self.ranking.remove(&old);
        }
        let result = change(&mut ids);
        if let Some(new) = rank(&ids) {
            self.ranking.insert(new);
            self.by_job.insert(job.clone(), ids);
        }
        result
    }
}
