//! The lines that a run stands in before it starts: its job's limit, then the scheduler's.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::ledger::Dispatch;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::run::live::Run;
use crate::throttle::admission::{Admission, Offer};

pub(super) struct Lines {
    /// Only jobs that have a limit and a run.
    by_job: HashMap<JobKey, Admission<Dispatch>>,
    overall: Admission<Dispatch>,
    /// Admitted, and not yet taken up.
    ready: VecDeque<Dispatch>,
    taken: Slab<Arc<Run>>,
}

/// The places under the limits that a run holds, to be given back with [`Lines::release`].
pub(super) struct Seat(usize);

impl Lines {
    pub(super) fn new() -> Self {
        Self {
            by_job: HashMap::default(),
            overall: Admission::new(None),
            ready: VecDeque::new(),
            taken: Slab::new(),
        }
    }

    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn set_limit(&mut self, limit: u32) {
        self.overall.set_limit(Some(limit));
        self.admit_overall();
    }

    pub(super) fn set_job_limit(&mut self, job: &JobKey, limit: Option<u32>) {
        if let Some(line) = self.by_job.get_mut(job) {
            line.set_limit(limit);
            self.admit_job(job);
        }
    }

    pub(super) fn join(&mut self, dispatch: Dispatch) {
        let ticket = &dispatch.run.ticket;
        let Some(limit) = ticket.job.settings.max_concurrency else {
            return self.join_overall(dispatch);
        };
        let line = self.by_job.entry(ticket.job.key.clone());
        let line = line.or_insert_with(|| Admission::new(Some(limit)));
        let priority = ticket.priority;
        if let Offer::Admitted(dispatch) = line.offer(dispatch, priority) {
            self.join_overall(dispatch);
        }
    }

    pub(super) fn take(&mut self) -> Option<(Seat, Dispatch)> {
        let dispatch = self.ready.pop_front()?;
        Some((Seat(self.taken.insert(dispatch.run.clone())), dispatch))
    }

    pub(super) fn release(&mut self, seat: Seat) -> Arc<Run> {
        let run = self.taken.remove(seat.0);
        let job = &run.ticket.job;
        // The job's next run joins the overall line first, so that its priority counts there.
        if job.settings.max_concurrency.is_some()
            && let Some(line) = self.by_job.get_mut(&job.key)
        {
            line.release(1);
            self.admit_job(&job.key);
        }
        self.overall.release(1);
        self.admit_overall();
        run
    }

    /// The runs that are going, or about to.
    pub(super) fn admitted(&self) -> impl Iterator<Item = &Arc<Run>> {
        // A slab walks all its capacity, which may be a herd's.
        let taken = self.taken.iter().take(self.taken.len()).map(|(_, run)| run);
        taken.chain(self.ready.iter().map(|dispatch| &dispatch.run))
    }

    /// Takes out every run that waits for a limit. It is for shutdown: those from the overall line
    /// keep their places under their jobs' limits.
    pub(super) fn take_waiting(&mut self) -> Vec<Dispatch> {
        let by_job = self.by_job.values_mut().flat_map(Admission::drain);
        by_job.chain(self.overall.drain()).collect()
    }

    fn admit_job(&mut self, job: &JobKey) {
        while let Some(line) = self.by_job.get_mut(job) {
            match line.pop() {
                Some(dispatch) => self.join_overall(Dispatch::after_wait(dispatch.run)),
                None if line.running() == 0 => _ = self.by_job.remove(job),
                None => break,
            }
        }
    }

    fn join_overall(&mut self, dispatch: Dispatch) {
        let priority = dispatch.run.ticket.priority;
        if let Offer::Admitted(dispatch) = self.overall.offer(dispatch, priority) {
            self.ready.push_back(dispatch);
        }
    }

    fn admit_overall(&mut self) {
        while self.overall.waiting() > 0
            && let Some(dispatch) = self.overall.pop()
        {
            self.ready.push_back(Dispatch::after_wait(dispatch.run));
        }
    }
}
