//! The executor's state, and the lock that stores and workers reach it through.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::attempt::{Attempt, AttemptPhase};
use super::batch::WorkerBatch;
use super::registrations::Registrations;
use super::report::Reporter;
use super::source::{RunSource, Start};
use super::work::{EndedAttempt, Work};
use crate::clock::wall::Clock;
use crate::host::lifetime::Lifetime;
use crate::scheduler::model::RunId;
use crate::scheduler::rules::admit::{Admission, RunSlot};
use crate::scheduler::rules::limits::ProcessLimit;
use crate::sync::{Mutex, Notify};
use crate::throttle::error::ThrottleError;
use crate::throttle::permit::Permit;
use crate::throttle::priority::Priority;

pub(crate) struct Executor {
    pub(crate) clock: Clock,
    pub(crate) lifetime: Lifetime,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) registrations: Registrations,
    pub(crate) owner: Weak<dyn Any + Send + Sync>,
    /// The database store, and the one in memory.
    sources: [OnceLock<Weak<dyn RunSource>>; 2],
    runtime: OnceLock<Handle>,
    /// A copy of admission's process limit, or 0 if there is none.
    limit: AtomicU32,
    pub(super) state: Mutex<ExecutorState>,
    /// Keyed by throttle name. Lock this before `state`.
    pub(super) throttle_waits: Mutex<HashMap<Arc<str>, ThrottleWait>>,
    pub(super) released: Notify,
}

#[derive(Default)]
pub(crate) struct ExecutorState {
    pub(crate) admission: Admission,
    /// Runs that have a slot, and wait for a worker.
    pub(super) starting: VecDeque<Work>,
    /// Attempts that have ended, and wait to be settled together.
    pub(super) ended: Vec<EndedAttempt>,
    /// The workers' batches. Each holds its own starting runs and ended attempts.
    pub(super) batches: Vec<Arc<WorkerBatch>>,
    /// Workers that tokio is about to run, and that hold no run.
    pub(super) spare_workers: usize,
    /// The runs that wait for other runs.
    pub(super) lenders: HashMap<RunId, Lender>,
    /// Lenders whose waits are over. They get slots before any new run does.
    pub(super) returning: VecDeque<(RunId, oneshot::Sender<()>)>,
    pub(super) are_waits_watched: bool,
}

pub(super) struct Lender {
    pub(super) attempt: Arc<Attempt>,
    pub(super) slot: RunSlot,
    pub(super) waits: BTreeMap<RunId, Wait>,
    pub(super) has_lent: bool,
}

/// An attempt's waits for one run.
pub(super) struct Wait {
    pub(super) count: usize,
    /// How many of the `count` waits are in the attempt's own task, rather than in spawned tasks.
    pub(super) own: usize,
    /// The scheduler that the run is awaited through, which may be a client of any store.
    pub(super) scheduler: Arc<dyn Any + Send + Sync>,
    pub(super) deadlock: Arc<Notify>,
}

/// The executor's single place in a throttle's queue, shared by all the runs that use the throttle.
pub(super) struct ThrottleWait {
    pub(super) permit: BoxFuture<'static, Result<Permit, ThrottleError>>,
    pub(super) priority: Priority,
    /// How many times the cluster's gate has refused a permit since a run last started.
    pub(super) refusals: u32,
    pub(super) _reopener: Option<AbortOnDropHandle<()>>,
}

impl Executor {
    pub(crate) fn new(
        clock: Clock,
        lifetime: Lifetime,
        owner: Weak<dyn Any + Send + Sync>,
    ) -> Arc<Self> {
        Arc::new(Self {
            clock,
            lifetime,
            reporter: Arc::default(),
            registrations: Registrations::default(),
            owner,
            sources: Default::default(),
            runtime: OnceLock::new(),
            limit: AtomicU32::new(0),
            state: Mutex::default(),
            throttle_waits: Mutex::default(),
            released: Notify::new(),
        })
    }

    pub(crate) fn add_source(&self, is_in_memory: bool, source: Weak<dyn RunSource>) {
        self.sources[usize::from(is_in_memory)].get_or_init(|| source);
    }

    pub(super) fn source(&self, is_in_memory: bool) -> Option<Arc<dyn RunSource>> {
        self.sources[usize::from(is_in_memory)].get()?.upgrade()
    }

    /// Tells the database store that the runs which may start have changed, so that it plans a new claim.
    pub(super) fn reconsider(&self) {
        if let Some(source) = self.source(false) {
            source.reconsider();
        }
    }

    /// The host's runtime. The first call must come from inside it.
    pub(crate) fn runtime(&self) -> &Handle {
        self.runtime.get_or_init(Handle::current)
    }

    pub(crate) fn limit(&self) -> ProcessLimit {
        ProcessLimit(Some(self.limit.load(Ordering::Relaxed)).filter(|&limit| limit > 0))
    }

    pub(crate) fn set_limit(self: &Arc<Self>, limit: ProcessLimit) {
        self.change(|state| {
            (self.limit).store(limit.0.unwrap_or(0), Ordering::Relaxed);
            state.admission.set_limit(limit);
        });
        self.reconsider();
    }

    /// Makes the change, and then starts whatever may start.
    pub(crate) fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut ExecutorState) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.starting.len();
        let result = change(&mut state);
        state.admit();
        let new_work = state.starting.len() - before;
        self.add_workers(state, new_work);
        result
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn inspect<T>(&self, read: impl FnOnce(&ExecutorState) -> T) -> T {
        read(&self.state.lock())
    }

    /// Whether any worker holds a batch of ticks, or at least `runs` runs are waiting for a worker.
    pub(crate) fn is_busy(&self, runs: usize) -> bool {
        let state = self.state.lock();
        state.starting.len() >= runs || !state.batches.is_empty()
    }

    /// Waits for these attempts to end and be settled. If the future is dropped, the unsettled attempts
    /// are still in `attempts`.
    pub(crate) async fn wait_for(&self, attempts: &mut Vec<Arc<Attempt>>) {
        loop {
            let released = self.released.notified();
            while attempts
                .pop_if(|it| it.has(AttemptPhase::Released))
                .is_some()
            {}
            if attempts.is_empty() {
                return;
            }
            released.await;
        }
    }

    /// Leaves the throttles' queues, and drops users' closures.
    pub(crate) fn close(&self) {
        let _waits = std::mem::take(&mut *self.throttle_waits.lock());
        self.registrations.clear();
        self.reporter.listeners.close();
    }
}

impl ExecutorState {
    /// Starts a tick that no limit applies to.
    pub(crate) fn start_unlimited(&mut self, start: Start) {
        let slot = self.admission.admit_unlimited();
        self.starting.push_back(Work::Unlimited(start, slot));
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn has_lent(&self, run: RunId) -> bool {
        self.lenders.get(&run).is_some_and(|it| it.has_lent)
    }

    /// Ends a run's wait, and takes its slot back if the run had lent it.
    pub(super) fn end_loan(&mut self, run: RunId) {
        if let Some(lender) = self.lenders.remove(&run).filter(|it| it.has_lent) {
            self.admission.retake(lender.slot);
        }
    }

    fn admit(&mut self) {
        while let Some(&(run, _)) = self.returning.front() {
            match self
                .lenders
                .get(&run)
                .filter(|lender| lender.waits.is_empty())
            {
                Some(it) if it.has_lent && !self.admission.has_room_for(it.slot) => break,
                Some(_) => self.end_loan(run),
                None => {}
            }
            // Dropping the sender wakes the waiting run.
            self.returning.pop_front();
        }
        while let Some(admitted) = self.admission.pop() {
            self.starting.push_back(Work::Admitted(admitted));
        }
    }
}
