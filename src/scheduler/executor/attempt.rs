//! An attempt at a run: what the job, the executor and the store share while it lasts.
//!
//! When many schedules are due at once, each makes an `Attempt`. So the parts that few runs need (a
//! token, saved data, output) are allocated on first use.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::steps::StepLog;
use crate::clock::alarm;
use crate::scheduler::model::{
    DataError, Input, JobDefinition, Progress, Run, RunRecord, SavedChanges, StopReason,
};
use crate::sync::{AtomicU8, AtomicWaker, Mutex, Notify};

#[derive(Debug)]
pub(crate) struct Attempt {
    pub(crate) run: Run,
    pub(crate) job: Arc<JobDefinition>,
    pub(crate) input: Input,
    phase: AtomicU8,
    /// In microseconds since 1970. Set when the attempt begins.
    started_at: AtomicI64,
    task: AtomicWaker,
    extras: OnceLock<Box<Extras>>,
}

/// How far an attempt has come.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum AttemptPhase {
    Begun = 1,
    Ended,
    /// The store has been told the result, and the slot has been freed.
    Released,
}

#[derive(Debug, Default)]
struct Extras {
    token: CancellationToken,
    stop_changed: Notify,
    notes: Mutex<Notes>,
    steps: OnceCell<Mutex<StepLog>>,
}

#[derive(Debug, Default)]
struct Notes {
    stop: Option<Stop>,
    /// The job runs on its own thread, so dropping its future would not stop it.
    is_blocking: bool,
    has_left_throttle: bool,
    progress: Option<Progress>,
    data: AttemptData,
}

/// The saved data, result and output that an attempt produces.
#[derive(Debug, Default)]
pub(crate) struct AttemptData {
    pub(crate) saved: SavedChanges,
    pub(crate) result: Option<Box<str>>,
    pub(crate) output: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stop {
    pub(crate) reason: StopReason,
    pub(crate) deadline: Instant,
    /// Whether the job's future is to be dropped immediately.
    pub(super) is_abort: bool,
}

impl Attempt {
    pub(crate) fn new(run: Run, job: Arc<JobDefinition>, input: Input) -> Self {
        Self {
            run,
            job,
            input,
            phase: AtomicU8::new(0),
            started_at: AtomicI64::new(i64::MIN),
            task: AtomicWaker::new(),
            extras: OnceLock::new(),
        }
    }

    /// Whether it holds no data, token or output.
    pub(crate) fn is_bare(&self) -> bool {
        self.extras.get().is_none()
            && self.input.is_empty()
            && self.job.settings.data.is_empty()
            && self.job.saved.is_empty()
    }

    pub(crate) fn has(&self, phase: AttemptPhase) -> bool {
        self.phase.load(Ordering::Acquire) >= phase as u8
    }

    pub(super) fn reach(&self, phase: AttemptPhase) {
        self.phase.store(phase as u8, Ordering::Release);
    }

    pub(super) fn begin(&self, now: Timestamp) {
        (self.started_at).store(now.as_microsecond(), Ordering::Relaxed);
        self.reach(AttemptPhase::Begun);
    }

    pub(crate) fn started_at(&self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.started_at.load(Ordering::Relaxed)).ok()
    }

    pub(super) fn token(&self) -> &CancellationToken {
        &self.extras().token
    }

    pub(super) fn stop(&self) -> Option<Stop> {
        self.extras.get()?.notes.lock().stop
    }

    /// Fires the token. Repeated calls keep the earliest deadline, and the first reason other than
    /// shutdown.
    pub(crate) fn ask_to_stop(&self, reason: StopReason, deadline: Instant) {
        self.signal(reason, deadline, false);
    }

    /// Fires the token, with a deadline at the end of the job's grace period.
    pub(crate) fn interrupt(&self, reason: StopReason) {
        let deadline = alarm::deadline(Instant::now(), self.job.settings.grace);
        self.ask_to_stop(reason, deadline);
    }

    /// Makes the worker drop the job's future at its next await. The attempt counts as cut off by
    /// shutdown, unless it was already stopped for another reason.
    pub(crate) fn abort(&self) {
        self.signal(StopReason::Shutdown, Instant::now(), true);
    }

    fn signal(&self, reason: StopReason, deadline: Instant, is_abort: bool) {
        let extras = self.extras();
        let mut notes = extras.notes.lock();
        let stop = notes.stop.get_or_insert(Stop {
            reason,
            deadline,
            is_abort,
        });
        stop.deadline = stop.deadline.min(deadline);
        stop.is_abort |= is_abort;
        if stop.reason == StopReason::Shutdown {
            stop.reason = reason;
        }
        drop(notes);
        extras.token.cancel();
        extras.stop_changed.notify_waiters();
        self.task.wake();
    }

    pub(super) async fn interrupted(&self) {
        loop {
            let changed = self.extras().stop_changed.notified();
            if (self.stop()).is_some_and(|stop| stop.reason != StopReason::Shutdown) {
                return;
            }
            changed.await;
        }
    }

    /// Registers the task to wake when the attempt is asked to stop.
    pub(super) fn watch(&self, task: &Waker) {
        self.task.register(task);
    }

    pub(crate) fn mark_blocking(&self) {
        self.extras().notes.lock().is_blocking = true;
    }

    pub(super) fn is_blocking(&self) -> bool {
        self.extras().notes.lock().is_blocking
    }

    pub(super) fn leave_throttle(&self) {
        self.extras().notes.lock().has_left_throttle = true;
    }

    /// Whether the attempt has released its throttle permit early.
    pub(crate) fn has_left_throttle(&self) -> bool {
        self.extras().notes.lock().has_left_throttle
    }

    /// `None` deletes the key.
    pub(super) fn save(&self, key: String, value: Option<Value>) -> Result<(), DataError> {
        let data = &mut self.extras().notes.lock().data;
        let (mut changes, mut whole) = (data.saved.clone(), self.job.saved.clone());
        changes.set(key, value);
        changes.apply_to(&mut whole);
        whole.check()?;
        data.saved = changes;
        Ok(())
    }

    pub(super) fn write_output(&self, text: &str) {
        let output = &mut self.extras().notes.lock().data.output;
        output.push_str(tail(text));
        // Trimming only at twice the limit keeps the cost for each byte constant.
        if output.len() > 2 * RunRecord::MAX_OUTPUT {
            *output = tail(output).into();
        }
    }

    pub(super) fn set_result(&self, json: String) {
        self.extras().notes.lock().data.result = Some(json.into());
    }

    pub(super) fn set_progress(&self, progress: Progress) {
        self.extras().notes.lock().progress = Some(progress);
    }

    pub(crate) fn progress(&self) -> Option<Progress> {
        self.extras.get()?.notes.lock().progress
    }

    /// Filled from the store on first use.
    pub(crate) fn steps(&self) -> &OnceCell<Mutex<StepLog>> {
        &self.extras().steps
    }

    pub(crate) fn take_data(&self) -> AttemptData {
        let Some(extras) = self.extras.get() else {
            return AttemptData::default();
        };
        let mut data = std::mem::take(&mut extras.notes.lock().data);
        data.output = tail(&data.output).into();
        data
    }

    fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(RunRecord::MAX_OUTPUT))..]
}
