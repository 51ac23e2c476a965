//! The lines that a run stands in before it starts: its job's limit, then the scheduler's.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::batch::{BATCH, Seat, SharedBatch, Step};
use super::ledger::Dispatch;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::run::live::{Flag, Run};
use crate::throttle::admission::Admission;

pub(super) struct Lines {
    /// Jobs in memory that have a limit and a run, or whose limit has changed. A database holds
    /// its own jobs to their limits, across nodes.
    by_job: HashMap<JobKey, JobLine>,
    overall: Admission<Dispatch>,
    /// Admitted, and not yet taken up.
    ready: VecDeque<Dispatch>,
    taken: Slab<Arc<Run>>,
    /// One for each drainer. Lock one only after `Lines`, or alone.
    pub(super) batches: Vec<SharedBatch>,
    /// How many times runs have been taken up, as a sign of progress.
    pub(super) takings: u64,
    pub(super) has_standby: bool,
}

struct JobLine {
    admission: Admission<Dispatch>,
    /// Tickets written earlier have another limit, so the line has to remember the right one.
    has_changed: bool,
}

impl JobLine {
    fn new(limit: Option<u32>) -> Self {
        Self {
            admission: Admission::new(limit),
            has_changed: false,
        }
    }
}

impl Lines {
    pub(super) fn new() -> Self {
        Self {
            by_job: HashMap::default(),
            overall: Admission::new(None),
            ready: VecDeque::new(),
            taken: Slab::new(),
            batches: Vec::new(),
            takings: 0,
            has_standby: false,
        }
    }

    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn limit(&self) -> Option<u32> {
        self.overall.limit()
    }

    pub(super) fn set_limit(&mut self, limit: Option<u32>) {
        self.overall.set_limit(limit);
        self.admit_overall();
    }

    pub(super) fn change_job_limit(&mut self, job: &JobKey, limit: Option<u32>) {
        let past_the_line = self.admitted().chain(self.overall.iter().map(|it| &it.run));
        let uncounted = past_the_line
            .filter(|run| run.ticket.id.is_in_memory() && run.ticket.job.key == *job)
            .filter(|run| run.mark(Flag::Counted))
            .count();
        let line = self
            .by_job
            .entry(job.clone())
            .or_insert_with(|| JobLine::new(limit));
        (0..uncounted).for_each(|_| line.admission.occupy(1));
        line.admission.set_limit(limit);
        line.has_changed = true;
        self.admit_job(job);
    }

    /// Forgets the limit of a job that has been removed, once its runs have ended.
    pub(super) fn forget_job(&mut self, job: &JobKey) {
        if let Some(line) = self.by_job.get_mut(job) {
            line.has_changed = false;
            self.admit_job(job);
        }
    }

    /// Whether the job has a line, which would hold a new job of that key to the old one's limit.
    pub(super) fn has_line(&self, job: &JobKey) -> bool {
        self.by_job.contains_key(job)
    }

    pub(super) fn join(&mut self, dispatch: Dispatch) {
        let ticket = &dispatch.run.ticket;
        let (job, limit) = (&ticket.job.key, ticket.job.settings.max_concurrency);
        if !ticket.id.is_in_memory() || (limit.is_none() && !self.has_line(job)) {
            return self.join_overall(dispatch);
        }
        let line = self
            .by_job
            .entry(job.clone())
            .or_insert_with(|| JobLine::new(limit));
        let priority = ticket.priority;
        dispatch.run.mark(Flag::Counted);
        if let Some(dispatch) = line.admission.offer(dispatch, priority) {
            self.join_overall(dispatch);
        }
    }

    /// Fills a batch that has nothing to start: with runs that are ready, or else from the other batches.
    pub(super) fn fill(&mut self, batch: &SharedBatch) {
        let mut own = batch.lock();
        for dispatch in self.ready.drain(..self.ready.len().min(BATCH)) {
            let seat = Seat(self.taken.insert(dispatch.run.clone()));
            own.to_start.push_back((seat, Step::Begin(dispatch)));
        }
        if own.to_start.is_empty() {
            for other in self
                .batches
                .iter()
                .filter(|other| !Arc::ptr_eq(other, batch))
            {
                own.relieve(&mut other.lock());
            }
        }
        self.takings += u64::from(!own.is_empty());
        own.is_open = self.has_standby && !own.is_empty();
    }

    /// Closes every batch, and says whether a drainer would find something to do.
    pub(super) fn close_batches(&self) -> bool {
        self.batches
            .iter()
            .fold(!self.ready.is_empty(), |has_work, batch| {
                let mut batch = batch.lock();
                batch.is_open = false;
                has_work || !batch.is_empty()
            })
    }

    pub(super) fn release(&mut self, seat: &Seat) {
        let run = self.taken.remove(seat.0);
        let job = &run.ticket.job;
        // The job's next run joins the overall line first, so that its priority counts there.
        if run.is(Flag::Counted)
            && let Some(line) = self.by_job.get_mut(&job.key)
        {
            line.admission.release(1);
            self.admit_job(&job.key);
        }
        self.overall.release(1);
        self.admit_overall();
        run.mark(Flag::Released);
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
        let by_job = self
            .by_job
            .values_mut()
            .flat_map(|line| line.admission.drain());
        by_job.chain(self.overall.drain()).collect()
    }

    fn admit_job(&mut self, job: &JobKey) {
        while let Some(line) = self.by_job.get_mut(job) {
            match line.admission.pop() {
                Some(dispatch) => self.join_overall(Dispatch::after_wait(dispatch.run)),
                None if line.admission.running() == 0 && !line.has_changed => {
                    _ = self.by_job.remove(job)
                }
                None => break,
            }
        }
    }

    fn join_overall(&mut self, dispatch: Dispatch) {
        let priority = dispatch.run.ticket.priority;
        if let Some(dispatch) = self.overall.offer(dispatch, priority) {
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
