//! Starts admitted runs, and settles them when they end.
//!
//! A task for each run would cost more than all else in a fire. Instead a few drainer tasks each
//! take a batch of runs and poll each once; only a run that is pending gets a task. A job that
//! blocks its thread holds up one drainer, and the others take over its batch.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

use super::attempt::{Attempt, Exit};
use super::batch::{Seat, SharedBatch, Step};
use super::ledger::{Dispatch, Ended};
use super::lines::Lines;
use super::pool::Runner;
use super::turn::Turn;
use crate::clock::alarm;
use crate::scheduler::run::live::{Run, StopReason};
use crate::scheduler::store::gate::Hold;

const STANDBY_PERIOD: Duration = Duration::from_millis(2);

impl Runner {
    /// Has drainers fetch what the memory store is behind with.
    pub(crate) fn catch_up(self: &Arc<Self>) {
        self.start_drainers(usize::MAX);
    }

    pub(super) fn change_lines(self: &Arc<Self>, change: impl FnOnce(&mut Lines)) {
        let mut lines = self.lines.lock();
        let before = lines.ready();
        change(&mut lines);
        let newly_ready = lines.ready() - before;
        drop(lines);
        self.start_drainers(newly_ready);
    }

    /// Starts one for each run, up to one a worker thread. Drainers that exist already are not
    /// counted on, since they may be blocked.
    fn start_drainers(self: &Arc<Self>, runs: usize) {
        if runs == 0 {
            return;
        }
        let runtime = self.runtime();
        let workers = runtime.metrics().num_workers();
        if runs > workers
            && workers > 1
            && !std::mem::replace(&mut self.lines.lock().has_standby, true)
        {
            runtime.spawn(self.clone().stand_by());
        }
        for _ in 0..runs.min(workers) {
            runtime.spawn(self.clone().drain());
        }
    }

    /// Adds drainers while work waits and none takes it up. That this runs at all shows that a
    /// thread is free, as it is when jobs call `block_in_place`.
    async fn stand_by(self: Arc<Self>) {
        let mut seen = None;
        loop {
            alarm::sleep_until(Instant::now() + STANDBY_PERIOD).await;
            let is_behind = self.in_memory.is_behind();
            let mut lines = self.lines.lock();
            lines.has_standby = lines.close_batches() || is_behind;
            if !lines.has_standby {
                return;
            }
            if seen.replace(lines.takings) == Some(lines.takings) {
                drop(lines);
                self.start_drainers(1);
            }
        }
    }

    async fn drain(self: Arc<Self>) {
        let batch = SharedBatch::default();
        self.lines.lock().batches.push(batch.clone());
        let mut turn = Turn::begin();
        // Kept for reuse, since a large allocation slows the small ones that follow it.
        let (mut fired, mut settling) = (Vec::new(), Vec::new());
        while !batch.lock().to_start.is_empty() || self.fill(&batch, &mut fired) {
            turn.count_batch();
            self.work_off(&batch, &mut turn, &mut settling);
            if turn.is_over() {
                tokio::task::yield_now().await;
                turn = Turn::begin();
            }
        }
    }

    /// `false` if nothing is left to do, in which case the batch is no longer listed.
    fn fill(self: &Arc<Self>, batch: &SharedBatch, fired: &mut Vec<Dispatch>) -> bool {
        if self.in_memory.is_behind() && self.lines.lock().ready() == 0 {
            self.in_memory.fire_more(fired);
        }
        let mut lines = self.lines.lock();
        fired.drain(..).for_each(|run| lines.join(run));
        lines.fill(batch);
        let goes_on = !batch.lock().is_empty() || self.in_memory.is_behind();
        if !goes_on {
            lines.batches.retain(|other| !Arc::ptr_eq(other, batch));
        }
        goes_on
    }

    /// Starts the batch's runs until they are all settled or the turn is over.
    fn work_off(
        self: &Arc<Self>,
        batch: &SharedBatch,
        turn: &mut Turn,
        settling: &mut Vec<(Seat, Ended)>,
    ) {
        let mut ended = None;
        loop {
            let mut own = batch.lock();
            own.to_settle.extend(ended);
            let next = (!turn.is_over())
                .then(|| own.to_start.pop_front())
                .flatten();
            // Also before the last run, which may block when the other drainers have gone.
            if next.is_none() || own.to_start.is_empty() {
                std::mem::swap(settling, &mut own.to_settle);
            }
            drop(own);
            if turn.is_slow() {
                // With slow jobs about, other drainers may be sitting on runs that have ended.
                for other in &self.lines.lock().batches {
                    settling.append(&mut other.lock().to_settle);
                }
            }
            self.settle(settling);
            settling.clear();
            let Some((seat, step)) = next else {
                return;
            };
            ended = self.take_step(seat, step, batch, turn);
        }
    }

    /// `None` if the run has not ended yet.
    fn take_step(
        self: &Arc<Self>,
        seat: Seat,
        step: Step,
        batch: &SharedBatch,
        turn: &mut Turn,
    ) -> Option<(Seat, Ended)> {
        let is_first_poll = matches!(step, Step::Begin(_));
        let (mut attempt, progress) = match step {
            Step::Begin(Dispatch { run, .. }) if run.job().settings.throttle.is_some() => {
                turn.count_task();
                tokio::spawn(self.clone().run_throttled(seat, run));
                return None;
            }
            Step::Begin(dispatch) => match self.begin(dispatch, turn.now()) {
                Ok(begun) => begun,
                Err(unstarted) => return Some((seat, unstarted)),
            },
            Step::Resume(mut attempt) => {
                let progress = attempt.resume();
                (attempt, progress)
            }
        };
        if let Poll::Ready(exit) = progress {
            return Some((seat, attempt.end(exit, turn.now(), &self.reporter)));
        }
        if is_first_poll && let Some(mut own) = Some(batch.lock()).filter(|own| own.is_open) {
            own.put_back(seat, attempt);
            return None;
        }
        turn.count_task();
        // The poll may have been a long one.
        turn.now();
        let (runner, batch) = (self.clone(), batch.clone());
        tokio::spawn(async move {
            let exit = poll_fn(|cx| attempt.poll(cx)).await;
            let ended = (seat, attempt.end(exit, Instant::now(), &runner.reporter));
            match Some(batch.lock()).filter(|batch| batch.is_open) {
                Some(mut batch) => batch.to_settle.push(ended),
                None => runner.settle(&mut [ended]),
            }
        });
        None
    }

    /// Tells the ledgers, and then gives back the seats.
    fn settle(self: &Arc<Self>, runs: &mut [(Seat, Ended)]) {
        if runs.is_empty() {
            return;
        }
        let mut successors = Vec::new();
        for runs in runs.chunk_by_mut(|a, b| {
            a.1.run.ticket.id.is_in_memory() == b.1.run.ticket.id.is_in_memory()
        }) {
            let ledger = self.ledger(&runs[0].1.run);
            successors.append(&mut ledger.settle_all(&mut runs.iter_mut().map(|(_, ended)| ended)));
        }
        self.change_lines(|lines| {
            successors.into_iter().for_each(|run| lines.join(run));
            runs.iter().for_each(|(seat, _)| lines.release(seat));
            if self.watchers.load(Ordering::Relaxed) > 0 {
                self.released.notify_waiters();
            }
        });
    }

    async fn run_throttled(self: Arc<Self>, seat: Seat, run: Arc<Run>) {
        let pass = tokio::select! {
            biased;
            () = run.token().cancelled() => None,
            () = self.lifetime.stopping() => None,
            pass = self.toolkit.permit(&run) => Some(pass),
        };
        let ended = match pass {
            Some(Ok((_permit, hold))) => {
                match self.begin(Dispatch::after_wait(run.clone()), Instant::now()) {
                    Ok((mut attempt, progress)) => {
                        let exit = match progress {
                            Poll::Ready(exit) => exit,
                            Poll::Pending => tokio::select! {
                                exit = poll_fn(|cx| attempt.poll(cx)) => exit,
                                never = stop_when_lost(&run, hold.as_ref()) => match never {},
                            },
                        };
                        attempt.end(exit, Instant::now(), &self.reporter)
                    }
                    Err(unstarted) => unstarted,
                }
            }
            Some(Err(refusal)) => {
                let now = Instant::now();
                let attempt = Attempt::new(run, self.clock.now(), now, &self.reporter);
                attempt.end(Exit::Returned(Err(refusal)), now, &self.reporter)
            }
            None => Ended { run, ending: None },
        };
        self.settle(&mut [(seat, ended)]);
    }

    /// Gives a run its first poll, unless it may no longer start.
    fn begin(
        &self,
        Dispatch { run, handler }: Dispatch,
        now: Instant,
    ) -> Result<(Attempt, Poll<Exit>), Ended> {
        // The run is listed as admitted by now, so shutdown either finds it there or is seen here.
        let may_begin = !self.lifetime.is_stopping() && run.stop().is_none();
        let handler = may_begin.then(|| handler.or_else(|| self.ledger(&run).refresh(&run)));
        let Some(handler) = handler.flatten() else {
            return Err(Ended { run, ending: None });
        };
        let mut attempt = Attempt::new(run, self.clock.now(), now, &self.reporter);
        let progress = attempt.begin(&handler, &self.toolkit, &self.reporter);
        Ok((attempt, progress))
    }
}

/// Stops a run, in whichever store, before its place under a cluster throttle goes to another node.
async fn stop_when_lost(run: &Run, hold: Option<&Hold>) -> Infallible {
    if let Some(hold) = hold {
        hold.lost.cancelled().await;
        let deadline = Instant::now() + hold.notice;
        run.ask_to_stop(StopReason::Shutdown, deadline);
        tokio::time::sleep_until(deadline).await;
        run.abort();
    }
    pending().await
}
