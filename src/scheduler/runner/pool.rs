//! Starts admitted runs, and keeps track of them until they end.
//!
//! A task for each run would cost more than all else in a fire. Instead a few drainer tasks each
//! take one run at a time and poll it once; only a run that is pending gets a task. A job that
//! blocks its thread holds up one drainer, and the others carry on.

use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::attempt::{Attempt, Exit};
use super::ledger::{Dispatch, Ledger};
use super::lines::{Lines, Seat};
use super::toolkit::Toolkit;
use crate::clock::wall::Clock;
use crate::host::lifetime::Lifetime;
use crate::scheduler::job::handler::Handler;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::report::Reporter;
use crate::scheduler::run::live::{Ending, Flag, Run};
use crate::scheduler::store::gate::Hold;
use crate::throttle::permit::Permit;

/// How many runs a drainer takes before it lets other tasks have its thread.
const TURN: usize = 128;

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

/// A run's places under its throttle: in this process, and in the cluster.
type Pass = (Permit, Option<Hold>);

/// A run that has been settled, and still has its seat.
struct Done {
    seat: Seat,
    successor: Option<Dispatch>,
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

    /// Starts a drainer for each run that the change makes ready, up to one a worker thread.
    /// Drainers that exist already are not counted on, since they may be blocked.
    fn change_lines(self: &Arc<Self>, change: impl FnOnce(&mut Lines)) {
        let mut lines = self.lines.lock();
        let before = lines.ready();
        change(&mut lines);
        let newly_ready = lines.ready() - before;
        drop(lines);
        self.start_drainers(newly_ready);
    }

    fn start_drainers(self: &Arc<Self>, runs: usize) {
        if runs > 0 {
            let runtime = self.runtime();
            for _ in 0..runs.min(runtime.metrics().num_workers()) {
                runtime.spawn(self.clone().drain());
            }
        }
    }

    async fn drain(self: Arc<Self>) {
        loop {
            let mut done = None;
            for _ in 0..TURN {
                let Some((seat, dispatch)) = self.swap(done.take()) else {
                    return;
                };
                done = self.start(seat, dispatch);
                if !tokio::task::coop::has_budget_remaining() {
                    break;
                }
            }
            self.release(done);
            tokio::task::yield_now().await;
        }
    }

    /// Gives back one run's seat and takes the next run, under one lock.
    fn swap(self: &Arc<Self>, done: Option<Done>) -> Option<(Seat, Dispatch)> {
        let mut lines = self.lines.lock();
        let before = lines.ready();
        let _freed_after_unlock = done.map(|done| self.vacate(&mut lines, done));
        let next = lines.take();
        let others = lines.ready().saturating_sub(before);
        drop(lines);
        self.start_drainers(others);
        next
    }

    fn release(self: &Arc<Self>, done: Option<Done>) {
        if let Some(done) = done {
            let mut _freed_after_unlock = None;
            self.change_lines(|lines| _freed_after_unlock = Some(self.vacate(lines, done)));
        }
    }

    fn vacate(&self, lines: &mut Lines, done: Done) -> Arc<Run> {
        if let Some(successor) = done.successor {
            lines.join(successor);
        }
        let run = lines.release(done.seat);
        run.mark(Flag::Released);
        if self.watchers.load(Ordering::Relaxed) > 0 {
            self.released.notify_waiters();
        }
        run
    }

    /// `None` if the run goes on in a task of its own.
    fn start(self: &Arc<Self>, seat: Seat, dispatch: Dispatch) -> Option<Done> {
        if dispatch.run.job().settings.throttle.is_some() {
            tokio::spawn(self.clone().start_throttled(seat, dispatch.run));
            return None;
        }
        self.begin(seat, dispatch, None)
    }

    async fn start_throttled(self: Arc<Self>, seat: Seat, run: Arc<Run>) {
        let permit = tokio::select! {
            biased;
            () = run.token().cancelled() => None,
            () = self.lifetime.stopping() => None,
            permit = self.permit(&run) => Some(permit),
        };
        let done = match permit {
            Some(Ok(permit)) => self.begin(seat, Dispatch::after_wait(run), Some(permit)),
            Some(Err(refusal)) => {
                let attempt = Attempt::new(run, self.clock.now(), &self.reporter);
                Some(self.end(seat, attempt, Exit::Returned(Err(refusal))))
            }
            None => Some(self.settle(seat, &run, None)),
        };
        self.release(done);
    }

    async fn permit(&self, run: &Run) -> anyhow::Result<Pass> {
        use anyhow::Context;
        let name = run.job().settings.throttle.as_deref().unwrap_or_default();
        let throttle = self
            .toolkit
            .throttles
            .require("throttle", name)
            .map_err(anyhow::Error::msg)?;
        let permit = throttle.acquire_with(run.ticket.priority).await;
        let permit = permit.with_context(|| format!("throttle {name:?} refused the run"))?;
        match self.toolkit.gates.get(name) {
            Some(gate) => Ok((permit, Some(gate(run.ticket.priority).await?))),
            None => Ok((permit, None)),
        }
    }

    fn begin(
        self: &Arc<Self>,
        seat: Seat,
        dispatch: Dispatch,
        permit: Option<Pass>,
    ) -> Option<Done> {
        let Dispatch { run, handler } = dispatch;
        let Some(handler) = self.code_to_run(&run, handler) else {
            return Some(self.settle(seat, &run, None));
        };
        let mut attempt = Attempt::new(run, self.clock.now(), &self.reporter);
        if let Poll::Ready(exit) = attempt.begin(&handler, &self.toolkit, &self.reporter) {
            return Some(self.end(seat, attempt, exit));
        }
        let runner = self.clone();
        let permit = permit.map(Box::new);
        tokio::spawn(async move {
            let exit = poll_fn(|cx| attempt.poll(cx)).await;
            let done = runner.end(seat, attempt, exit);
            drop(permit);
            runner.release(Some(done));
        });
        None
    }

    /// The run is listed as admitted by now, so shutdown either finds it there or is seen here.
    fn code_to_run(&self, run: &Run, handler: Option<Handler>) -> Option<Handler> {
        if self.lifetime.is_stopping() || run.stop().is_some() {
            return None;
        }
        handler.or_else(|| self.ledger(run).refresh(run))
    }

    fn end(&self, seat: Seat, attempt: Attempt, exit: Exit) -> Done {
        let (run, ending) = attempt.end(exit, &self.reporter);
        self.reporter.ended(&run, &ending);
        self.settle(seat, &run, Some(ending))
    }

    fn settle(&self, seat: Seat, run: &Run, ending: Option<Ending>) -> Done {
        run.mark(Flag::Ended);
        let successor = self.ledger(run).settle(run, ending);
        Done { seat, successor }
    }

    fn ledger(&self, run: &Run) -> &dyn Ledger {
        match self.stored.get() {
            Some(stored) if !run.ticket.id.is_in_memory() => &**stored,
            _ => &*self.in_memory,
        }
    }
}
