//! An attempt that has not ended: what the job, the runner and the store share.
//!
//! A herd makes one of these for every schedule on every tick, so what few runs need (a token,
//! saved data, output) is allocated on first use.

use std::sync::atomic::{AtomicI64, AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use futures_util::task::AtomicWaker;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::id::RunId;
use super::record::{Outcome, RunRecord, RunningRun};
use crate::clock::alarm;
use crate::scheduler::data::error::DataError;
use crate::scheduler::data::map::JobData;
use crate::scheduler::job::definition::JobDefinition;
use crate::scheduler::trigger::settings::TriggerName;
use crate::throttle::priority::Priority;

const MAX_OUTPUT: usize = 16 << 10;

/// Why a run's token fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// The host is shutting down, or the run's built-in service is stopping.
    Shutdown,
    /// The job's timeout has passed.
    Timeout,
    /// It was interrupted, or is being replaced by the next tick.
    Interrupt,
}

/// What an attempt is of.
#[derive(Clone, Debug)]
pub(crate) struct Ticket {
    pub(crate) id: RunId,
    /// The job when the ticket was written. [`Run::job`] is the one to run.
    pub(crate) job: Arc<JobDefinition>,
    pub(crate) trigger: Option<TriggerName>,
    /// The data of the trigger or request.
    pub(crate) data: JobData,
    pub(crate) scheduled_at: Timestamp,
    pub(crate) attempt: u32,
    pub(crate) priority: Priority,
    /// The store's own note of where the run belongs.
    pub(crate) stub: u64,
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) ticket: Ticket,
    fresh_job: OnceLock<Arc<JobDefinition>>,
    flags: AtomicU8,
    /// In microseconds since 1970, once it has begun.
    started_at: AtomicI64,
    task: AtomicWaker,
    extras: OnceLock<Box<Extras>>,
}

/// Something that has happened to a run, and stays so.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Flag {
    Started = 1,
    /// It runs on a thread of its own, which dropping its future would not stop.
    Blocking = 2,
    /// Its future is to be dropped now.
    Aborted = 4,
    Ended = 8,
    /// Its store knows how it ended, and it holds no place under a limit.
    Released = 16,
    /// A tick was skipped because of it.
    Overran = 32,
    /// It counts towards its job's limit.
    Counted = 64,
    /// A later tick takes its place.
    Replaced = 128,
}

#[derive(Debug, Default)]
struct Extras {
    token: CancellationToken,
    stop_changed: Notify,
    notes: Mutex<Notes>,
}

#[derive(Debug, Default)]
struct Notes {
    stop: Option<Stop>,
    saved: JobData,
    output: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stop {
    pub(crate) reason: StopReason,
    pub(crate) deadline: Instant,
}

/// How an attempt that began has ended.
#[derive(Debug)]
pub(crate) struct Ending {
    pub(crate) outcome: Outcome,
    pub(crate) started_at: Timestamp,
    pub(crate) duration: Duration,
    /// The wait before the next attempt, if there is to be one.
    pub(crate) retry_in: Option<Duration>,
    /// To be laid over the job's saved data.
    pub(crate) saved: JobData,
    pub(crate) output: String,
}

impl Run {
    pub(crate) fn new(ticket: Ticket) -> Arc<Self> {
        Arc::new(Self {
            ticket,
            fresh_job: OnceLock::new(),
            flags: AtomicU8::new(0),
            started_at: AtomicI64::new(0),
            task: AtomicWaker::new(),
            extras: OnceLock::new(),
        })
    }

    pub(crate) fn job(&self) -> &JobDefinition {
        self.fresh_job.get().unwrap_or(&self.ticket.job)
    }

    /// Gives a run that had to wait the job as it is now. Only the first call counts.
    pub(crate) fn refresh(&self, job: Arc<JobDefinition>) {
        self.fresh_job.get_or_init(|| job);
    }

    pub(crate) fn trigger(&self) -> Option<&str> {
        self.ticket.trigger.as_ref().map(TriggerName::as_str)
    }

    pub(crate) fn is(&self, flag: Flag) -> bool {
        self.flags.load(Ordering::Acquire) & flag as u8 != 0
    }

    /// Sets a flag, and says whether it was clear.
    pub(crate) fn mark(&self, flag: Flag) -> bool {
        self.flags.fetch_or(flag as u8, Ordering::AcqRel) & flag as u8 == 0
    }

    /// Comes before [`Flag::Started`].
    pub(crate) fn note_start(&self, now: Timestamp) {
        (self.started_at).store(now.as_microsecond(), Ordering::Relaxed);
    }

    /// `None` unless it is going.
    pub(crate) fn as_running(&self) -> Option<RunningRun> {
        (self.is(Flag::Started) && !self.is(Flag::Ended)).then(|| {
            let started_at = self.started_at.load(Ordering::Relaxed);
            RunningRun {
                id: self.ticket.id,
                job: self.ticket.job.key.clone(),
                trigger: self.trigger().map(Into::into),
                attempt: self.ticket.attempt,
                started_at: Timestamp::from_microsecond(started_at).unwrap_or_default(),
                node: None,
            }
        })
    }

    pub(crate) fn token(&self) -> &CancellationToken {
        &self.extras().token
    }

    pub(crate) fn stop(&self) -> Option<Stop> {
        self.extras.get()?.notes.lock().stop
    }

    /// Fires the token. The earliest deadline stands, and the first reason other than shutdown.
    pub(crate) fn ask_to_stop(&self, reason: StopReason, deadline: Instant) {
        let extras = self.extras();
        let mut notes = extras.notes.lock();
        let stop = notes.stop.get_or_insert(Stop { reason, deadline });
        stop.deadline = stop.deadline.min(deadline);
        if stop.reason == StopReason::Shutdown {
            stop.reason = reason;
        }
        drop(notes);
        extras.token.cancel();
        extras.stop_changed.notify_waiters();
        self.task.wake();
    }

    pub(crate) async fn interrupted(&self) {
        loop {
            let changed = self.extras().stop_changed.notified();
            if self
                .stop()
                .is_some_and(|stop| stop.reason != StopReason::Shutdown)
            {
                return;
            }
            changed.await;
        }
    }

    /// Fires the token, and allows the job's grace period.
    pub(crate) fn interrupt(&self, reason: StopReason) {
        self.ask_to_stop(
            reason,
            alarm::deadline(Instant::now(), self.job().settings.grace),
        );
    }

    /// Has the run dropped at its next await. It counts as cut off by shutdown, unless it had been
    /// stopped for another reason.
    pub(crate) fn abort(&self) {
        self.mark(Flag::Aborted);
        self.ask_to_stop(StopReason::Shutdown, Instant::now());
    }

    /// Names the task to wake when the run is asked to stop.
    pub(crate) fn watch(&self, task: &Waker) {
        self.task.register(task);
    }

    pub(crate) fn save(&self, key: String, value: serde_json::Value) -> Result<(), DataError> {
        let mut notes = self.extras().notes.lock();
        let saved = notes.saved.clone().with(key, value);
        let mut whole = self.job().saved.clone();
        whole.overlay(&saved);
        whole.check()?;
        notes.saved = saved;
        Ok(())
    }

    pub(crate) fn write_output(&self, text: &str) {
        let output = &mut self.extras().notes.lock().output;
        output.push_str(tail(text));
        // Trimming only at twice the limit keeps the cost for each byte constant.
        if output.len() > 2 * MAX_OUTPUT {
            *output = tail(output).into();
        }
    }

    /// What the job saved and wrote.
    pub(crate) fn take_notes(&self) -> (JobData, String) {
        let Some(extras) = self.extras.get() else {
            return Default::default();
        };
        let mut notes = extras.notes.lock();
        (
            std::mem::take(&mut notes.saved),
            tail(&std::mem::take(&mut notes.output)).into(),
        )
    }

    pub(crate) fn record(&self, ending: &Ending) -> RunRecord {
        RunRecord {
            id: self.ticket.id,
            job: self.ticket.job.key.clone(),
            trigger: self.trigger().map(Into::into),
            attempt: self.ticket.attempt,
            scheduled_at: self.ticket.scheduled_at,
            started_at: ending.started_at,
            duration: ending.duration,
            outcome: ending.outcome.clone(),
            output: ending.output.clone(),
        }
    }

    fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_OUTPUT))..]
}
