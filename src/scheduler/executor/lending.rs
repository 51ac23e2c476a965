//! Runs that wait for other runs, and lend out their places meanwhile.

use std::cell::RefCell;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::attempt::{Attempt, Phase};
use super::shared::{Blocks, Executor, Lender};
use crate::scheduler::rules::admit::Place;
use crate::scheduler::rules::partition::PartitionPolicy;

/// Beyond this many, a run that waits keeps its place, or every waiting parent of a backlog would
/// be started. It still lends on finding that the run it waits for lacks only a place.
const MAX_LENDERS: usize = 10_000;

tokio::task_local! {
    static WORKER: Worker;
}

struct Worker {
    executor: Arc<Executor>,
    running: RefCell<Option<(Arc<Attempt>, Place)>>,
}

/// The attempt whose code is being polled.
pub(crate) struct Current {
    executor: Arc<Executor>,
    pub(crate) attempt: Arc<Attempt>,
    place: Place,
}

/// Until it is dropped, the worker is running an attempt.
pub(super) struct Entered;

impl Drop for Entered {
    fn drop(&mut self) {
        _ = WORKER.try_with(|worker| worker.running.take());
    }
}

impl Current {
    pub(super) fn scope<F: Future>(
        executor: Arc<Executor>,
        work: F,
    ) -> impl Future<Output = F::Output> {
        let running = RefCell::default();
        WORKER.scope(Worker { executor, running }, work)
    }

    pub(super) fn enter(attempt: &Arc<Attempt>, place: Place) -> Entered {
        WORKER.with(|worker| worker.running.replace(Some((attempt.clone(), place))));
        Entered
    }

    /// `None` outside a job, and in a task that a job has spawned.
    pub(crate) fn get() -> Option<Self> {
        let current = WORKER.try_with(|worker| {
            let (attempt, place) = worker.running.borrow().clone()?;
            Some(Self {
                executor: worker.executor.clone(),
                attempt,
                place,
            })
        });
        current.ok()?
    }

    /// Runs `work` on another thread as part of this attempt.
    pub(crate) fn carry_over<T>(self, work: impl FnOnce() -> T) -> T {
        let running = RefCell::new(Some((self.attempt, self.place)));
        let executor = self.executor;
        WORKER.sync_scope(Worker { executor, running }, work)
    }

    /// Waits without a place, and then for a place. `None` if the attempt is asked to stop.
    ///
    /// If the future is dropped, the job goes on at once and the process may be over its limit
    /// until another run ends.
    pub(crate) async fn lend_during<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let wait = async {
            let mut loan = Loan::begin(self);
            let output = wait.await;
            loan.end().await;
            output
        };
        tokio::select! {
            biased;
            () = self.attempt.token().cancelled() => None,
            output = wait => Some(output),
        }
    }

    pub(crate) fn has_lent(&self) -> bool {
        self.executor.state.lock().has_lent(self.attempt.run.id)
    }

    pub(crate) fn waiting_runs(&self) -> usize {
        self.executor.state.lock().lenders.len()
    }

    /// Lends the place of a run that has kept it while it waits.
    pub(crate) fn lend_now(&self) {
        self.executor.change(|state| {
            if let Some(own) = state.lenders.get_mut(&self.attempt.run.id)
                && !std::mem::replace(&mut own.has_lent, true)
            {
                state.admission.lend(own.place);
            }
        });
        self.executor.reconsider();
    }

    /// Notes which of its limits the run that it waits for needs. Says whether one of those is all
    /// held by runs that wait like this, in which case none of them can go on.
    pub(crate) fn is_deadlocked(&self, blocks: Blocks) -> bool {
        let job = &self.attempt.job;
        let throttle = job.settings.throttle.as_deref();
        let throttle_limit = throttle
            .and_then(|name| self.executor.registrations.throttles.get(name))
            .and_then(|throttle| throttle.limits().max_concurrency);
        let mut state = self.executor.state.lock();
        if let Some(own) = state.lenders.get_mut(&self.attempt.run.id) {
            own.blocks = blocks;
        }
        let fill = |limit: Option<u32>, holds: &dyn Fn(&Lender) -> bool| {
            let holders = state
                .lenders
                .values()
                .filter(|it| it.waits > 0 && holds(it));
            limit.is_some_and(|limit| holders.count() >= limit as usize)
        };
        let of_job = |it: &Lender| it.blocks.job && it.attempt.job.key == job.key;
        let of_partition = |it: &Lender| {
            it.blocks.partition
                && of_job(it)
                && it.attempt.run.partition == self.attempt.run.partition
        };
        let partition_limit = PartitionPolicy::of(&job.settings).max_concurrency;
        let of_throttle = |it: &Lender| {
            it.blocks.throttle && it.attempt.job.settings.throttle.as_deref() == throttle
        };
        (blocks.job && fill(job.settings.max_concurrency, &of_job))
            || (blocks.partition && fill(partition_limit, &of_partition))
            || (blocks.throttle && fill(throttle_limit, &of_throttle))
    }
}

/// One wait of an attempt, which may have several at once.
struct Loan<'a> {
    current: &'a Current,
    is_waiting: bool,
}

impl<'a> Loan<'a> {
    fn begin(current: &'a Current) -> Self {
        let Current {
            executor,
            attempt,
            place,
        } = current;
        let is_waiting = executor.change(|state| {
            if attempt.has(Phase::Ended) {
                return false;
            }
            let has_lent = state.lenders.len() < MAX_LENDERS;
            let lender = state.lenders.entry(attempt.run.id).or_insert_with(|| {
                if has_lent {
                    state.admission.lend(*place);
                }
                Lender {
                    attempt: attempt.clone(),
                    place: *place,
                    waits: 0,
                    has_lent,
                    blocks: Blocks::default(),
                }
            });
            lender.waits += 1;
            true
        });
        executor.reconsider();
        Self {
            current,
            is_waiting,
        }
    }

    async fn end(&mut self) {
        let (tell, has_place) = oneshot::channel();
        self.current.executor.change(|state| {
            let id = self.current.attempt.run.id;
            if self.leave(state.lenders.get_mut(&id)) {
                state.returning.push_back((id, tell));
            }
        });
        _ = has_place.await;
    }

    /// Says whether the attempt now waits for nothing but its place.
    fn leave(&mut self, lender: Option<&mut Lender>) -> bool {
        let own = lender.filter(|it| Arc::ptr_eq(&it.attempt, &self.current.attempt));
        own.is_some_and(|own| {
            own.waits -= usize::from(std::mem::take(&mut self.is_waiting));
            own.waits == 0
        })
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let id = self.current.attempt.run.id;
        let mut state = self.current.executor.state.lock();
        if self.leave(state.lenders.get_mut(&id)) {
            state.end_loan(id);
        }
    }
}
