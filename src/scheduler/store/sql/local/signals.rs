//! How the rest of the process wakes the worker, and learns whether the database is reachable.

use std::sync::atomic::{AtomicU8, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::scheduler::model::{Result, SchedulerError};
use crate::scheduler::store::db::change_log::LogEntries;

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum WakeReason {
    /// Settle the runs that have ended, and claim what there is room for.
    Room = 1,
    /// Read the change log now, and again shortly in case the next notification is held back.
    Read = 2,
    /// Look at jobs, triggers, pauses and cancellations.
    Anything = 4,
}

#[derive(Clone, Copy)]
pub(crate) struct WakeReasons(u8);

impl WakeReasons {
    pub(crate) fn has(self, want: WakeReason) -> bool {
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
    /// The log entries received since the worker last took them.
    log: Mutex<LogEntries>,
    /// Why each task's last try failed.
    outages: Mutex<[Option<String>; 2]>,
}

impl Signals {
    pub(crate) fn raise(&self, want: WakeReason) {
        if self.wants.fetch_or(want as u8, Ordering::AcqRel) == 0 {
            self.raised.notify_one();
        }
    }

    pub(crate) fn tell(&self, log: LogEntries) {
        if !log.is_empty() {
            self.log.lock().merge(log);
            self.raise(WakeReason::Room);
        }
    }

    pub(crate) fn take(&self) -> (WakeReasons, LogEntries) {
        let wants = WakeReasons(self.wants.swap(0, Ordering::AcqRel));
        (wants, std::mem::take(&mut self.log.lock()))
    }

    pub(crate) async fn raised(&self) {
        while self.wants.load(Ordering::Acquire) == 0 {
            self.raised.notified().await;
        }
    }

    /// Logs an outage, each change of its cause, and its end.
    pub(crate) fn report(&self, task: Task, result: &Result) {
        let outage = result.as_ref().err().map(|error| match error {
            SchedulerError::Store(cause) => cause.to_string(),
            other => other.to_string(),
        });
        let mut outages = self.outages.lock();
        let was_well = outages.iter().all(Option::is_none);
        if let Some(error) = outage.as_ref().filter(|_| !outages.contains(&outage)) {
            tracing::warn!(error, "the job store failed; trying again");
        }
        outages[task as usize] = outage;
        if !was_well && outages.iter().all(Option::is_none) {
            tracing::info!("the job store works again");
        }
    }

    pub(crate) fn outage(&self) -> Option<String> {
        self.outages.lock().iter().flatten().next().cloned()
    }
}
