//! How the rest of the process tells the worker that there is something to do, and hears how the
//! database is.

use std::sync::atomic::{AtomicU8, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::scheduler::model::{Result, SchedulerError};
use crate::scheduler::store::sql::db::database::Hint;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub(crate) enum Want {
    /// Settle the runs that have ended, and claim what there is room for.
    Room = 1,
    /// That, and look for the runs that have become ready.
    NewRuns = 2,
    /// That, and look at the triggers and for cancellations.
    Anything = 4,
    /// Look again when the next hint could have been held back.
    Recheck = 8,
}

impl From<Hint> for Want {
    fn from(hint: Hint) -> Self {
        match hint {
            Hint::Runs => Self::NewRuns,
            Hint::Anything => Self::Anything,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Wants(u8);

impl Wants {
    pub(crate) fn has(self, want: Want) -> bool {
        self.0 & want as u8 != 0
    }
}

/// The tasks that use the database all the time.
#[derive(Clone, Copy)]
pub(crate) enum Task {
    Heartbeat,
    Worker,
}

#[derive(Default)]
pub(crate) struct Signals {
    wants: AtomicU8,
    raised: Notify,
    /// The first time that a run or a trigger has been given since the worker last looked.
    due: Mutex<Option<Instant>>,
    /// Why each task's last try failed.
    troubles: Mutex<[Option<String>; 2]>,
}

impl Signals {
    pub(crate) fn raise(&self, want: Want) {
        if self.wants.fetch_or(want as u8, Ordering::AcqRel) == 0 {
            self.raised.notify_one();
        }
    }

    pub(crate) fn note_due(&self, time: Instant) {
        let mut due = self.due.lock();
        *due = Some(due.map_or(time, |due| due.min(time)));
        self.raise(Want::Room);
    }

    pub(crate) fn take(&self) -> (Wants, Option<Instant>) {
        let wants = Wants(self.wants.swap(0, Ordering::AcqRel));
        (wants, self.due.lock().take())
    }

    pub(crate) async fn raised(&self) {
        while self.wants.load(Ordering::Acquire) == 0 {
            self.raised.notified().await;
        }
    }

    /// Logs an outage, each change of its cause, and its end.
    pub(crate) fn report(&self, task: Task, result: &Result) {
        let trouble = result.as_ref().err().map(|error| match error {
            SchedulerError::Store(cause) => cause.to_string(),
            other => other.to_string(),
        });
        let mut troubles = self.troubles.lock();
        let was_well = troubles.iter().all(Option::is_none);
        if let Some(error) = trouble.as_ref().filter(|_| !troubles.contains(&trouble)) {
            tracing::warn!(error, "the job store failed; trying again");
        }
        troubles[task as usize] = trouble;
        if !was_well && troubles.iter().all(Option::is_none) {
            tracing::info!("the job store works again");
        }
    }

    pub(crate) fn trouble(&self) -> Option<String> {
        self.troubles.lock().iter().flatten().next().cloned()
    }
}
