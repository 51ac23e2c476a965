//! Starts admitted runs, and keeps track of them until they end.
//!
//! A task for each run would cost more than all else in a fire. Instead a few drainer tasks each
//! take a batch of runs and poll each once; only a run that is pending gets a task. A job that
//! blocks its thread holds up one drainer, and the others take over its batch.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::attempt::{Attempt, Exit};
use super::batch::{Seat, SharedBatch, Step, Turn};
use super::ledger::{Dispatch, Ended, Ledger};
use super::lines::Lines;
use super::toolkit::Toolkit;
use crate::clock::alarm;
use crate::clock::wall::Clock;
use crate::host::lifetime::Lifetime;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::report::Reporter;
use crate::scheduler::run::live::{Flag, Run};

const STANDBY_PERIOD: Duration = Duration::from_millis(2);

pub(crate) struct Runner {
    pub(crate) clock: Clock,
    pub(crate) lifetime: Lifetime,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) toolkit: Toolkit,
    in_memory: Arc<dyn Ledger>,
    stored: OnceLock<Arc<dyn Ledger>>,
    runtime: OnceLock<Handle>,
    lines: Mutex<Lines>,
    released: Notify,
    /// How many wait on `released`. It changes, and is read, under the lock of `lines`.
    watchers: AtomicUsize,
}

impl Runner {
    pub(crate) fn new(
        clock: Clock,
        lifetime: Lifetime,
        reporter: Arc<Reporter>,
        in_memory: Arc<dyn Ledger>,
    ) -> Self {
        Self {
            clock,
            lifetime,
            reporter,
            toolkit: Toolkit::default(),
            in_memory,
            stored: OnceLock::new(),
            runtime: OnceLock::new(),
            lines: Mutex::new(Lines::new()),
            released: Notify::new(),
            watchers: AtomicUsize::new(0),
        }
    }

    /// Names the ledger of runs that are not in memory. It must not hold the runner.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn set_stored_ledger(&self, ledger: Arc<dyn Ledger>) {
        self.stored.get_or_init(|| ledger);
    }

    /// The host's runtime. The first call must come from inside it.
    pub(crate) fn runtime(&self) -> &Handle {
        self.runtime.get_or_init(Handle::current)
    }

    /// Lines up runs in the order given. Each comes back through [`Ledger::settle`].
    pub(crate) fn submit(self: &Arc<Self>, runs: impl IntoIterator<Item = Dispatch>) {
        self.change_lines(|lines| runs.into_iter().for_each(|run| lines.join(run)));
    }

    /// The most runs that may go at once in this process.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn limit(&self) -> Option<usize> {
        self.lines.lock().limit().map(|limit| limit as usize)
    }

    pub(crate) fn set_limit(self: &Arc<Self>, limit: u32) {
        self.change_lines(|lines| lines.set_limit(limit));
    }

    /// Tells of a job in memory that has been added or replaced.
    pub(crate) fn set_job_limit(
        self: &Arc<Self>,
        job: &JobKey,
        limit: Option<u32>,
        has_changed: bool,
    ) {
        self.change_lines(|lines| {
            if has_changed || lines.has_line(job) {
                lines.change_job_limit(job, limit);
            }
        });
    }

    pub(crate) fn forget_job(self: &Arc<Self>, job: &JobKey) {
        self.change_lines(|lines| lines.forget_job(job));
    }

    /// The runs that are going, or about to, and that `wanted` picks.
    pub(crate) fn admitted(&self, wanted: impl Fn(&Run) -> bool) -> Vec<Arc<Run>> {
        let lines = self.lines.lock();
        lines
            .admitted()
            .filter(|run| wanted(run))
            .cloned()
            .collect()
    }

    /// Hands back, unstarted, every run that waits for a limit. It is for shutdown.
    pub(crate) fn return_waiting(&self) {
        let waiting = self.lines.lock().take_waiting();
        for dispatch in waiting {
            let mut next = Some(dispatch);
            while let Some(Dispatch { run, .. }) = next {
                next = self.ledger(&run).settle(&run, None);
            }
        }
    }

    /// Waits for these runs to end and be settled, and leaves those that have not if dropped.
    pub(crate) async fn wait_for(&self, runs: &mut Vec<Arc<Run>>) {
        struct Watching<'a>(&'a AtomicUsize);
        impl Drop for Watching<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        let _watching = {
            let _lines = self.lines.lock();
            self.watchers.fetch_add(1, Ordering::Relaxed);
            Watching(&self.watchers)
        };
        loop {
            let released = self.released.notified();
            while runs.pop_if(|run| run.is(Flag::Released)).is_some() {}
            if runs.is_empty() {
                return;
            }
            released.await;
        }
    }

    /// Has drainers fetch what the memory store [is behind](Ledger::is_behind) with.
    pub(crate) fn catch_up(self: &Arc<Self>) {
        self.start_drainers(usize::MAX);
    }

    fn change_lines(self: &Arc<Self>, change: impl FnOnce(&mut Lines)) {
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
        let mut turn = Turn::default();
        // Kept for reuse, since a large allocation slows the small ones that follow it.
        let (mut fired, mut settling) = (Vec::new(), Vec::new());
        while !batch.lock().to_start.is_empty() || self.fill(&batch, &mut fired) {
            turn.count_batch();
            self.work_off(&batch, &mut turn, &mut settling);
            if turn.is_over() {
                turn = Turn::default();
                tokio::task::yield_now().await;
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
        let pending = match step {
            Step::Begin(Dispatch { run, .. }) if run.job().settings.throttle.is_some() => {
                turn.count_task();
                tokio::spawn(self.clone().run_throttled(seat, run));
                return None;
            }
            Step::Begin(dispatch) => match self.begin(dispatch) {
                Break(ended) => {
                    turn.count_time(
                        ended
                            .ending
                            .as_ref()
                            .map(|it| it.duration)
                            .unwrap_or_default(),
                    );
                    return Some((seat, ended));
                }
                Continue(attempt) => {
                    turn.count_time(attempt.elapsed());
                    let mut own = batch.lock();
                    if own.is_open {
                        own.to_start.push_back((seat, Step::Resume(attempt)));
                        return None;
                    }
                    attempt
                }
            },
            Step::Resume(mut attempt) => {
                let resumed = Instant::now();
                let exit = attempt.resume();
                turn.count_time(resumed.elapsed());
                match exit {
                    Poll::Ready(exit) => return Some((seat, attempt.end(exit, &self.reporter))),
                    Poll::Pending => attempt,
                }
            }
        };
        turn.count_task();
        let (runner, batch, mut attempt) = (self.clone(), batch.clone(), pending);
        tokio::spawn(async move {
            let exit = poll_fn(|cx| attempt.poll(cx)).await;
            let ended = (seat, attempt.end(exit, &runner.reporter));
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
            Some(Ok(_pass)) => match self.begin(Dispatch::after_wait(run)) {
                Break(ended) => ended,
                Continue(mut attempt) => {
                    let exit = poll_fn(|cx| attempt.poll(cx)).await;
                    attempt.end(exit, &self.reporter)
                }
            },
            Some(Err(refusal)) => {
                let attempt = Attempt::new(run, self.clock.now(), &self.reporter);
                attempt.end(Exit::Returned(Err(refusal)), &self.reporter)
            }
            None => Ended { run, ending: None },
        };
        self.settle(&mut [(seat, ended)]);
    }

    fn begin(&self, Dispatch { run, handler }: Dispatch) -> ControlFlow<Ended, Attempt> {
        // The run is listed as admitted by now, so shutdown either finds it there or is seen here.
        let may_begin = !self.lifetime.is_stopping() && run.stop().is_none();
        let handler = may_begin.then(|| handler.or_else(|| self.ledger(&run).refresh(&run)));
        let Some(handler) = handler.flatten() else {
            return Break(Ended { run, ending: None });
        };
        let mut attempt = Attempt::new(run, self.clock.now(), &self.reporter);
        match attempt.begin(&handler, &self.toolkit, &self.reporter) {
            Poll::Ready(exit) => Break(attempt.end(exit, &self.reporter)),
            Poll::Pending => Continue(attempt),
        }
    }

    fn ledger(&self, run: &Run) -> &dyn Ledger {
        match self.stored.get() {
            Some(stored) if !run.ticket.id.is_in_memory() => &**stored,
            _ => &*self.in_memory,
        }
    }
}
