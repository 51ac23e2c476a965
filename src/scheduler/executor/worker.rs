//! The tasks that call jobs.
//!
//! A worker runs one attempt after another, since a task for each attempt would cost more than all the
//! rest of firing a tick. While work is queued, some workers are always spare, so a job that waits or
//! blocks its thread delays no other job. A worker exits when it finds nothing to do.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::attempt::AttemptPhase;
use super::batch::WorkerBatch;
use super::call::{JobCall, exit_of};
use super::context::Owner;
use super::lending::Current;
use super::shared::{Executor, ExecutorState};
use super::source::Start;
use super::throttles::{self, PermitResult};
use super::work::{EndedAttempt, Work};
use crate::host::error::drop_contained;
use crate::scheduler::model::AttemptResult;
use crate::scheduler::rules::admit::RunSlot;
use crate::sync::{self, MutexGuard};

/// This many runs per thread can start in each round of tokio's scheduler, however busy the runtime is.
const SPARE_WORKERS_PER_THREAD: usize = 8;
/// The most times that a new worker yields to a busy runtime before it starts.
const MAX_YIELDS: usize = 16;
/// Ended attempts are settled in batches of this size, so that workers take the stores' locks less often.
const SETTLE_BATCH: usize = 64;
/// A worker whose last run did not wait takes up to this many ticks at once.
const TICK_BATCH: usize = 128;
/// A worker yields its thread to other tasks after this many runs, or after `SLICE`. It may take one more
/// `SLICE` to finish its batch.
const SLICE_RUNS: u32 = 256;
const SLICE: Duration = Duration::from_micros(500);

impl Executor {
    /// Spawns up to `wanted` more spare workers.
    pub(super) fn add_workers(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, ExecutorState>,
        wanted: usize,
    ) {
        if wanted == 0 {
            return;
        }
        let runtime = self.runtime();
        let most = SPARE_WORKERS_PER_THREAD * runtime.metrics().num_workers();
        let new = wanted.min(most.saturating_sub(state.spare_workers));
        state.spare_workers += new;
        drop(state);
        for _ in 0..new {
            sync::spawn(runtime, Current::scope(self.clone(), work(self.clone())));
        }
    }
}

enum WorkerAction {
    Run(Work),
    Settle {
        endings: Vec<EndedAttempt>,
        wants_more: bool,
    },
    Yield,
    Stop,
}

struct Worker {
    executor: Arc<Executor>,
    /// The worker's last attempt, until it is moved to a batch or to the shared list to be settled.
    ended: Option<EndedAttempt>,
    batch: Option<Arc<WorkerBatch>>,
    /// Ticks that this worker has just fired, which are still in its core's cache.
    fired: Vec<Start>,
    slice: TimeSlice,
    is_spare: bool,
}

async fn work(executor: Arc<Executor>) {
    // Yield to runs that have been woken. Otherwise all the runs of a burst would be in progress at
    // once, and none would stay in the CPU cache.
    for _ in 0..MAX_YIELDS {
        if executor.runtime().metrics().global_queue_depth() == 0 {
            break;
        }
        tokio::task::yield_now().await;
    }
    let Some(owner) = executor.owner.upgrade().map(Owner::new) else {
        return;
    };
    let mut me = Worker {
        executor,
        ended: None,
        batch: None,
        fired: Vec::new(),
        slice: TimeSlice::begin(),
        is_spare: true,
    };
    loop {
        let work = match me.next_step() {
            WorkerAction::Run(work) => work,
            WorkerAction::Settle {
                endings,
                wants_more,
            } => {
                settle(&me.executor, endings, wants_more.then_some(&mut me.fired));
                me.slice.now = Instant::now();
                continue;
            }
            WorkerAction::Yield => {
                tokio::task::yield_now().await;
                me.slice = TimeSlice::begin();
                continue;
            }
            WorkerAction::Stop => return,
        };
        me.ended = run(&me.executor, &owner, work, &mut me.slice).await;
    }
}

impl Worker {
    fn next_step(&mut self) -> WorkerAction {
        let own = (self.batch.as_ref()).filter(|_| !self.slice.has_lasted(2 * SLICE));
        if let Some(work) = own.and_then(|batch| batch.next(&mut self.ended)) {
            return WorkerAction::Run(work);
        }
        let mut state = self.executor.state.lock();
        if let Some(own) = self.batch.take() {
            state.take_back(|batch| Arc::ptr_eq(batch, &own));
        }
        state.ended.extend(self.ended.take());
        (self.fired.drain(..)).for_each(|start| state.start_unlimited(start));
        let yields = self.slice.is_over() && state.ended.len() < SETTLE_BATCH;
        let was_spare = std::mem::replace(&mut self.is_spare, yields);
        state.spare_workers =
            state.spare_workers + usize::from(self.is_spare) - usize::from(was_spare);
        if self.is_spare {
            return WorkerAction::Yield;
        }
        let has_nothing = state.starting.is_empty() && state.ended.is_empty();
        if has_nothing || was_spare {
            state.take_back(|batch| has_nothing || batch.is_stalled());
        }
        let (backlog, takes_batches) = (state.starting.len(), self.slice.runs > 0);
        // Also settle before taking the last queued run, which may be slow and leave no worker to settle.
        if state.ended.len() >= SETTLE_BATCH
            || (!state.ended.is_empty() && (was_spare || backlog < 2))
        {
            return WorkerAction::Settle {
                endings: std::mem::take(&mut state.ended),
                // A worker that takes batches fires ticks only if none are queued, so its next batch is
                // its own.
                wants_more: backlog < if takes_batches { 1 } else { TICK_BATCH },
            };
        }
        let Some(work) = state.starting.pop_front() else {
            return WorkerAction::Stop;
        };
        let is_tick = |work: &&Work| matches!(work, Work::Unlimited(..));
        let most = if takes_batches { TICK_BATCH - 1 } else { 0 };
        let ticks = state.starting.iter().take(most).take_while(is_tick).count();
        if ticks > 0 {
            let batch = Arc::new(WorkerBatch::new(state.starting.drain(..ticks).collect()));
            state.batches.push(self.batch.insert(batch).clone());
        }
        let uncovered = (backlog - 1 + state.batches.len()).saturating_sub(state.spare_workers);
        self.executor.add_workers(state, uncovered);
        WorkerAction::Run(work)
    }
}

impl ExecutorState {
    fn take_back(&mut self, is_wanted: impl Fn(&Arc<WorkerBatch>) -> bool) {
        for batch in self.batches.extract_if(.., |batch| is_wanted(batch)) {
            batch.empty_into(&mut self.starting, &mut self.ended);
        }
    }
}

/// `None` if there is nothing to settle.
async fn run(
    executor: &Arc<Executor>,
    owner: &Owner,
    work: Work,
    slice: &mut TimeSlice,
) -> Option<EndedAttempt> {
    slice.runs += 1;
    let admitted = match work {
        Work::Unlimited(start, slot) => {
            return Some(call(executor, owner, start, slot, None, slice).await);
        }
        Work::Admitted(admitted) => admitted,
    };
    let mut answer = None;
    if let Some(throttle) = &admitted.throttle {
        answer = Some(Box::pin(throttles::ask(executor, throttle, &admitted)).await?);
        slice.now = Instant::now();
    }
    let id = admitted.run.id;
    let source = executor.source(id.is_in_memory());
    let Some(start) = source.and_then(|source| source.start(id)) else {
        executor.change(|state| state.admission.release(admitted.slot));
        return None;
    };
    Some(call(executor, owner, start, admitted.slot, answer, slice).await)
}

async fn call(
    executor: &Executor,
    owner: &Owner,
    start: Start,
    slot: RunSlot,
    mut throttle: Option<PermitResult>,
    slice: &mut TimeSlice,
) -> EndedAttempt {
    let mut result = AttemptResult::NotBegun;
    // The store already lists the attempt, so either shutdown finds it there or this check sees shutdown.
    if !executor.lifetime.is_stopping() && start.attempt.stop().is_none() {
        let _current = Current::enter(&start.attempt, slot);
        let mut call = JobCall::new(executor, owner, &start, slot, slice.now);
        let exit = match &mut throttle {
            None => poll_fn(|cx| call.poll(cx)).await,
            Some(Err(refusal)) => exit_of(refusal),
            Some(Ok(pass)) => {
                let work = poll_fn(|cx| call.poll(cx));
                Box::pin(throttles::run_with(pass, &start.attempt, work)).await
            }
        };
        match call.has_waited {
            true => *slice = TimeSlice::begin(),
            false => slice.now = Instant::now(),
        }
        result = AttemptResult::Ended(call.end(exit, slice.now));
    }
    let Start { attempt, handler } = start;
    drop_contained(handler);
    EndedAttempt {
        attempt,
        slot,
        result,
    }
}

/// Passes the attempts' results to their stores, and then frees their slots.
fn settle(
    executor: &Arc<Executor>,
    mut batch: Vec<EndedAttempt>,
    mut ticks: Option<&mut Vec<Start>>,
) {
    let is_in_memory = |ended: &EndedAttempt| ended.attempt.run.id.is_in_memory();
    for group in batch.chunk_by_mut(|a, b| is_in_memory(a) == is_in_memory(b)) {
        if let Some(source) = executor.source(is_in_memory(&group[0])) {
            let mut results = group.iter_mut().map(|ended| {
                let result = std::mem::replace(&mut ended.result, AttemptResult::NotBegun);
                (&*ended.attempt, result)
            });
            source.settle(&mut results, ticks.as_deref_mut());
        }
    }
    executor.change(|state| {
        for EndedAttempt { attempt, slot, .. } in &batch {
            let lender = state.lenders.get(&attempt.run.id);
            if lender.is_some_and(|lender| Arc::ptr_eq(&lender.attempt, attempt)) {
                state.end_loan(attempt.run.id);
            }
            state.admission.release(*slot);
        }
    });
    batch
        .into_iter()
        .for_each(|ended| ended.attempt.reach(AttemptPhase::Released));
    executor.released.notify_waiters();
}

/// What a worker has done since it last yielded its thread to other tasks.
struct TimeSlice {
    began: Instant,
    /// The last clock reading. One run's end time is reused as the next run's start time, because reading
    /// the clock costs a tenth as much as firing a tick.
    now: Instant,
    runs: u32,
}

impl TimeSlice {
    fn begin() -> Self {
        let now = Instant::now();
        Self {
            began: now,
            now,
            runs: 0,
        }
    }

    fn is_over(&self) -> bool {
        self.runs >= SLICE_RUNS || self.has_lasted(SLICE)
    }

    fn has_lasted(&self, limit: Duration) -> bool {
        self.now > self.began + limit
    }
}
