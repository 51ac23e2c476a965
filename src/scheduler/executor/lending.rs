//! Runs that wait for other runs, and lend out their slots meanwhile.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Weak};

use tokio::sync::oneshot;

use super::attempt::{Attempt, AttemptPhase};
use super::shared::{Executor, Lender, Wait};
use crate::clock::alarm::or_never;
use crate::scheduler::model::{Result, RunId, SchedulerError};
use crate::scheduler::rules::admit::RunSlot;
use crate::sync::{Notify, task_local};

/// Beyond this many waiting runs, a run keeps its slot while it waits. Otherwise every parent run in a
/// backlog would be started. It still lends the slot if the run that it awaits may need only a slot.
const MAX_LENDERS: usize = 10_000;
/// At most this many of the runs that one attempt awaits are watched, oldest first.
const WATCHED_WAITS: usize = 100;

task_local! {
    static WORKER: WorkerContext;
}

struct WorkerContext {
    executor: Arc<Executor>,
    running: RefCell<Option<(Arc<Attempt>, RunSlot)>>,
}

/// The attempt that the calling code is part of.
pub(crate) struct Current {
    executor: Arc<Executor>,
    pub(crate) attempt: Arc<Attempt>,
    slot: RunSlot,
    /// Whether the calling code is in a spawned task, which the attempt may or may not be waiting for.
    is_spawned: bool,
}

/// The attempt that a scheduler or a run handle came from. The job may pass either to a spawned task.
#[derive(Clone)]
pub(crate) struct Parent {
    executor: Weak<Executor>,
    attempt: Weak<Attempt>,
    slot: RunSlot,
}

impl Parent {
    pub(crate) fn new(executor: &Arc<Executor>, attempt: &Arc<Attempt>, slot: RunSlot) -> Self {
        Self {
            executor: Arc::downgrade(executor),
            attempt: Arc::downgrade(attempt),
            slot,
        }
    }

    /// The attempt whose code is being polled.
    pub(crate) fn current() -> Option<Self> {
        Current::get().map(|it| Self::new(&it.executor, &it.attempt, it.slot))
    }

    /// The attempt, for a wait in a spawned task. `None` if it has ended, or if the user has set a process
    /// limit: the attempt may still be doing its own work, so lending its slot could exceed that limit.
    pub(crate) fn as_lender(&self) -> Option<Current> {
        Some(Current {
            executor: (self.executor.upgrade()).filter(|it| it.limit().0.is_none())?,
            attempt: (self.attempt.upgrade()).filter(|it| !it.has(AttemptPhase::Ended))?,
            slot: self.slot,
            is_spawned: true,
        })
    }
}

/// A guard that marks the worker as running an attempt, until it is dropped.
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
        WORKER.scope(WorkerContext { executor, running }, work)
    }

    pub(super) fn enter(attempt: &Arc<Attempt>, slot: RunSlot) -> Entered {
        WORKER.with(|worker| worker.running.replace(Some((attempt.clone(), slot))));
        Entered
    }

    /// `None` outside a job, and in a task that a job has spawned.
    pub(crate) fn get() -> Option<Self> {
        let current = WORKER.try_with(|worker| {
            let (attempt, slot) = worker.running.borrow().clone()?;
            Some(Self {
                executor: worker.executor.clone(),
                attempt,
                slot,
                is_spawned: false,
            })
        });
        current.ok()?
    }

    /// Runs `work` on another thread as part of this attempt.
    pub(crate) fn carry_over<T>(self, work: impl FnOnce() -> T) -> T {
        let running = RefCell::new(Some((self.attempt, self.slot)));
        let executor = self.executor;
        WORKER.sync_scope(WorkerContext { executor, running }, work)
    }

    /// Lends out the slot while awaiting `run`, and then waits to get a slot back. If no watcher is
    /// running, spawns `watch`, which must keep calling [`Executor::waits_to_watch`] until that returns
    /// `None`.
    ///
    /// If the future is dropped, the job goes on at once and the process may be over its limit
    /// until another run ends.
    pub(crate) async fn lend_during<T, W: Future<Output = ()> + Send + 'static>(
        &self,
        (run, scheduler): Awaited,
        wait: impl Future<Output = Result<T>>,
        watch: impl FnOnce(&Executor) -> W,
    ) -> Result<T> {
        let wait = async {
            let mut loan = Loan::begin(self, (run, scheduler));
            if !std::mem::replace(&mut self.executor.state.lock().are_waits_watched, true) {
                self.executor.runtime().spawn(watch(&self.executor));
            }
            let deadlock = loan.deadlock.as_deref().filter(|_| !self.is_spawned);
            let output = tokio::select! {
                biased;
                output = wait => output,
                () = or_never(deadlock.map(Notify::notified)) => {
                    Err(SchedulerError::WouldDeadlock(run))
                }
            };
            loan.end().await;
            output
        };
        tokio::select! {
            biased;
            () = self.has_to_stop() => Err(SchedulerError::ShutDown),
            output = wait => output,
        }
    }

    /// Resolves when the wait must end because the attempt's token has fired. For a spawned task, that is
    /// only at shutdown, and only if the attempt is still running then.
    async fn has_to_stop(&self) {
        self.attempt.token().cancelled().await;
        if self.is_spawned && !self.executor.lifetime.is_stopping() {
            std::future::pending().await
        }
    }
}

/// A run, and the scheduler that it is awaited through.
pub(crate) type Awaited = (RunId, Arc<dyn Any + Send + Sync>);

/// An attempt whose code awaits runs.
pub(crate) struct Awaiting {
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) runs: Vec<Awaited>,
    /// The `runs` that only the attempt's spawned tasks await.
    pub(crate) in_tasks: Vec<RunId>,
    pub(crate) has_lent: bool,
}

impl Executor {
    /// The attempts that await runs. Unless `all` is set, only those that have not lent their slots.
    /// `None` if no attempt is waiting.
    pub(crate) fn waits_to_watch(&self, all: bool) -> Option<Vec<Awaiting>> {
        let mut state = self.state.lock();
        state.are_waits_watched = state.lenders.values().any(|it| !it.waits.is_empty());
        let waiting = state
            .lenders
            .values()
            .filter(|it| (all || !it.has_lent) && !it.waits.is_empty());
        let waiting = Vec::from_iter(waiting.map(|it| {
            Awaiting {
                attempt: it.attempt.clone(),
                has_lent: it.has_lent,
                in_tasks: (it.waits.iter().take(WATCHED_WAITS))
                    .filter_map(|(&run, wait)| (wait.own == 0).then_some(run))
                    .collect(),
                runs: (it.waits.iter().take(WATCHED_WAITS))
                    .map(|(&run, wait)| (run, wait.scheduler.clone()))
                    .collect(),
            }
        }));
        state.are_waits_watched.then_some(waiting)
    }

    pub(crate) fn is_waiting(&self, run: RunId) -> bool {
        self.state.lock().lenders.contains_key(&run)
    }

    /// Lends out the slot of a waiting run that has not lent it yet.
    pub(crate) fn lend_now(self: &Arc<Self>, waiter: RunId) {
        self.change(|state| {
            if let Some(own) = state.lenders.get_mut(&waiter)
                && !std::mem::replace(&mut own.has_lent, true)
            {
                state.admission.lend(own.slot);
            }
        });
        self.reconsider();
    }

    /// Ends a wait with [`SchedulerError::WouldDeadlock`].
    pub(crate) fn break_wait(&self, waiter: RunId, awaited: RunId) {
        let state = self.state.lock();
        if let Some(wait) = state
            .lenders
            .get(&waiter)
            .and_then(|it| it.waits.get(&awaited))
        {
            wait.deadlock.notify_waiters();
        }
    }
}

/// One wait of an attempt, which may have several at once.
struct Loan<'a> {
    current: &'a Current,
    awaited: RunId,
    /// `Some` while this wait is registered in the attempt's `Lender`.
    deadlock: Option<Arc<Notify>>,
}

impl<'a> Loan<'a> {
    fn begin(current: &'a Current, (awaited, scheduler): Awaited) -> Self {
        let Current {
            executor,
            attempt,
            slot,
            is_spawned,
        } = current;
        let deadlock = executor.change(|state| {
            if attempt.has(AttemptPhase::Ended) {
                return None;
            }
            // The run's previous attempt may have been settled, but not yet released.
            if (state.lenders.get(&attempt.run.id))
                .is_some_and(|it| it.attempt.has(AttemptPhase::Ended))
            {
                state.end_loan(attempt.run.id);
            }
            let has_lent = state.lenders.len() < MAX_LENDERS;
            let lender = state.lenders.entry(attempt.run.id).or_insert_with(|| {
                if has_lent {
                    state.admission.lend(*slot);
                }
                Lender {
                    attempt: attempt.clone(),
                    slot: *slot,
                    waits: BTreeMap::new(),
                    has_lent,
                }
            });
            let wait = lender.waits.entry(awaited).or_insert_with(|| Wait {
                count: 0,
                own: 0,
                scheduler,
                deadlock: Arc::default(),
            });
            wait.count += 1;
            wait.own += usize::from(!is_spawned);
            Some(wait.deadlock.clone())
        });
        executor.reconsider();
        Self {
            current,
            awaited,
            deadlock,
        }
    }

    async fn end(&mut self) {
        let (tell, has_slot) = oneshot::channel();
        self.current.executor.change(|state| {
            let id = self.current.attempt.run.id;
            if self.leave(state.lenders.get_mut(&id)) {
                state.returning.push_back((id, tell));
            }
        });
        _ = has_slot.await;
    }

    /// Unregisters this wait. Returns whether the attempt now waits only for its slot.
    fn leave(&mut self, lender: Option<&mut Lender>) -> bool {
        let own = lender.filter(|it| Arc::ptr_eq(&it.attempt, &self.current.attempt));
        own.is_some_and(|own| {
            if self.deadlock.take().is_some()
                && let Entry::Occupied(mut wait) = own.waits.entry(self.awaited)
            {
                wait.get_mut().count -= 1;
                wait.get_mut().own -= usize::from(!self.current.is_spawned);
                if wait.get().count == 0 {
                    wait.remove();
                }
            }
            own.waits.is_empty()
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
