//! The book behind its lock: the part of the memory store that the runner holds.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::book::Book;
use super::runs;
use super::time::{Epoch, Line, Now};
use crate::clock::wall::Clock;
use crate::host::lifetime::Lifetime;
use crate::scheduler::job::handler::Handler;
use crate::scheduler::report::Reporter;
use crate::scheduler::run::live::{Ending, Run};
use crate::scheduler::runner::ledger::{Dispatch, Ended, Ledger};

pub(super) struct MemoryLedger {
    pub(super) state: Mutex<State>,
    pub(super) clock: Clock,
    pub(super) lifetime: Lifetime,
    /// Read on first use, which is inside the runtime and so follows its paused time.
    epoch: OnceLock<Epoch>,
    pub(super) due_sooner: Notify,
    /// While it is set, drainers do the firing and the timer task waits for them.
    is_behind: AtomicBool,
}

pub(super) struct State {
    pub(super) book: Book,
    /// What the timer task sleeps until, on each line.
    pub(super) awaited: [Option<Timestamp>; 2],
    pub(super) timer: Option<AbortHandle>,
    pub(super) is_abandoned: bool,
}

impl State {
    pub(super) fn take_ready(&mut self) -> Vec<Dispatch> {
        let mut ready = std::mem::take(&mut self.book.runs.outbox);
        ready.sort_by_key(|dispatch| dispatch.run.ticket.priority);
        ready
    }

    pub(super) fn first_due(&self) -> [Option<Timestamp>; 2] {
        [Line::Wall, Line::Steady].map(|line| self.book.first_due(line))
    }
}

impl MemoryLedger {
    pub(super) fn new(clock: Clock, lifetime: Lifetime, reporter: Arc<Reporter>) -> Self {
        Self {
            state: Mutex::new(State {
                book: Book::new(reporter),
                awaited: [None; 2],
                timer: None,
                is_abandoned: false,
            }),
            clock,
            lifetime,
            epoch: OnceLock::new(),
            due_sooner: Notify::new(),
            is_behind: AtomicBool::new(false),
        }
    }

    pub(super) fn epoch(&self) -> Epoch {
        *self.epoch.get_or_init(|| Epoch(Instant::now()))
    }

    pub(super) fn now(&self) -> Now {
        Now {
            steady: self.epoch().now(),
            wall: self.clock.now(),
        }
    }

    /// Fires one batch of what is due.
    pub(super) fn fire(&self, state: &mut State) -> Vec<Dispatch> {
        let Book { slots, runs, .. } = &mut state.book;
        let is_behind = !self.lifetime.is_stopping() && runs.fire_due(slots, self.now());
        self.is_behind.store(is_behind, Ordering::Relaxed);
        state.take_ready()
    }

    fn settle_in(&self, state: &mut State, run: &Run, ending: Option<Ending>) -> Option<Dispatch> {
        let Book { slots, runs, .. } = &mut state.book;
        runs.is_closing |= self.lifetime.is_stopping();
        // Only an ending that asks for the time can make something due.
        let asked = std::cell::Cell::new(false);
        let successor = runs.settle(slots, run, ending, || {
            asked.set(true);
            self.now()
        });
        if asked.get() {
            self.wake_timer_if_late(state);
        }
        successor
    }

    pub(super) fn wake_timer_if_late(&self, state: &mut State) {
        let first_due = state.first_due();
        let is_sooner = |(due, awaited): (Option<Timestamp>, Option<Timestamp>)| {
            due.is_some_and(|due| awaited.is_none_or(|awaited| due < awaited))
        };
        if !self.is_behind() && first_due.into_iter().zip(state.awaited).any(is_sooner) {
            state.awaited = first_due;
            self.due_sooner.notify_one();
        }
    }
}

impl Ledger for MemoryLedger {
    fn refresh(&self, run: &Run) -> Option<Handler> {
        runs::refresh(&self.state.lock().book.slots, run)
    }

    fn settle(&self, run: &Run, ending: Option<Ending>) -> Option<Dispatch> {
        self.settle_in(&mut self.state.lock(), run, ending)
    }

    fn settle_all(&self, runs: &mut dyn Iterator<Item = &mut Ended>) -> Vec<Dispatch> {
        let mut state = self.state.lock();
        runs.filter_map(|it| self.settle_in(&mut state, &it.run, it.ending.take()))
            .collect()
    }

    fn is_behind(&self) -> bool {
        self.is_behind.load(Ordering::Relaxed)
    }

    fn fire_more(&self, into: &mut Vec<Dispatch>) {
        let mut state = self.state.lock();
        std::mem::swap(&mut state.book.runs.outbox, into);
        *into = self.fire(&mut state);
        if !self.is_behind() {
            self.due_sooner.notify_one();
        }
    }
}
