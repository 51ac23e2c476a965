//! The runner as stores and the scheduler see it: runs go in, and can be found and awaited.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::ledger::{Dispatch, Ledger};
use super::lines::Lines;
use super::toolkit::Toolkit;
use crate::clock::wall::Clock;
use crate::host::lifetime::Lifetime;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::report::Reporter;
use crate::scheduler::run::live::{Flag, Run};

pub(crate) struct Runner {
    pub(crate) clock: Clock,
    pub(crate) lifetime: Lifetime,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) toolkit: Toolkit,
    pub(super) in_memory: Arc<dyn Ledger>,
    stored: OnceLock<Arc<dyn Ledger>>,
    runtime: OnceLock<Handle>,
    pub(super) lines: Mutex<Lines>,
    pub(super) released: Notify,
    /// How many wait on `released`. It changes, and is read, under the lock of `lines`.
    pub(super) watchers: AtomicUsize,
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

    pub(crate) fn set_limit(self: &Arc<Self>, limit: Option<u32>) {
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

    pub(super) fn ledger(&self, run: &Run) -> &dyn Ledger {
        match self.stored.get() {
            Some(stored) if !run.ticket.id.is_in_memory() => &**stored,
            _ => &*self.in_memory,
        }
    }
}
