//! All that the memory store holds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use slab::Slab;

use super::allocation_pool::AllocationPool;
use super::finished::FinishedRuns;
use super::history::HistoryBudget;
use super::jobs::{JobId, Jobs};
use super::partitions::Partitions;
use super::series::Series;
use super::time::ClockKind;
use super::unfinished::UnfinishedRuns;
use crate::scheduler::executor::attempt::Attempt;
use crate::scheduler::executor::context::Handler;
use crate::scheduler::executor::report::Reporter;
use crate::scheduler::executor::source::Start;
use crate::scheduler::model::{JobKey, Need, RunId};
use crate::scheduler::rules::admit::Candidate;
use crate::scheduler::store::backend::Receipt;

#[derive(Default)]
pub(super) struct MemoryState {
    pub(super) jobs: Jobs,
    pub(super) unfinished: UnfinishedRuns,
    pub(super) finished: FinishedRuns,
    pub(super) archive: HistoryBudget,
    /// Every unfinished run that is not running, by its job and whether it is ready.
    pub(super) waiting: BTreeSet<((JobId, bool), RunId)>,
    /// The scheduled runs, for each [`ClockKind`].
    pub(super) timers: [BTreeSet<(Timestamp, RunId)>; 2],
    pub(super) series: Series,
    pub(super) partitions: Partitions,
    /// The dependencies that are not met: the earlier run, and the later one.
    pub(super) dependencies: BTreeMap<(RunId, RunId), Need>,
    /// The runs that have ended, and whose dependents have not been updated yet.
    pub(super) just_ended: Vec<RunId>,
    /// The unfinished runs that have each unique key.
    pub(super) unique: HashMap<(JobId, String), Vec<RunId>>,
    pub(super) attempts: Slab<Arc<Attempt>>,
    pub(super) allocations: AllocationPool,
    /// The receipt of each idempotency key's first run. `key_expiries` has their monotonic expiry times,
    /// oldest first.
    pub(super) keys: HashMap<(JobId, String), Receipt>,
    pub(super) key_expiries: VecDeque<(Timestamp, (JobId, String))>,
    pub(super) last_number: u64,
    /// Commands to send to the executor, in order, before the lock is released.
    pub(super) outbox: Vec<ExecutorCommand>,
    /// Ticks that bypass admission, to be passed to the executor along with `outbox`.
    pub(super) started: Vec<Start>,
    /// Users' closures, to be dropped after the lock is released.
    pub(super) retired: Vec<Handler>,
    /// Whether the process has a concurrency limit, so that ticks need admitting too.
    pub(super) is_limited: bool,
    /// Set once the host is stopping: no run waits any more.
    pub(super) is_closing: bool,
    /// How many runs of each job shutdown has thrown away.
    pub(super) discarded: BTreeMap<JobKey, u64>,
    pub(super) reporter: Arc<Reporter>,
}

pub(super) enum ExecutorCommand {
    /// Offers a run to admission, and updates the job's limits there. With `None`, only updates the
    /// limits.
    Offer(JobId, Option<Candidate>),
    Withdraw(JobKey, Candidate),
}

impl MemoryState {
    pub(super) fn new(reporter: Arc<Reporter>) -> Self {
        // Start ids at the time in nanoseconds. No process makes a run every nanosecond, so a later
        // process never reuses an id.
        let last_number = Timestamp::now().as_nanosecond().try_into().unwrap_or(0);
        Self {
            last_number,
            reporter,
            finished: FinishedRuns::after(RunId::in_memory(last_number)),
            ..Self::default()
        }
    }

    pub(super) fn take_id(&mut self) -> RunId {
        self.last_number += 1;
        RunId::in_memory(self.last_number)
    }

    /// When something is due next, on each [`ClockKind`].
    pub(super) fn first_due(&self) -> [Option<Timestamp>; 2] {
        [ClockKind::Wall, ClockKind::Monotonic].map(|clock_kind| {
            let run = self.timers[clock_kind as usize]
                .first()
                .map(|&(time, _)| time);
            let trigger = self.jobs.timetable.first_due(clock_kind);
            let partition = self
                .partitions
                .first_due()
                .filter(|_| clock_kind == ClockKind::Monotonic);
            trigger.into_iter().chain(run).chain(partition).min()
        })
    }
}
