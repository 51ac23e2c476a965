//! What the scheduler tells its listeners.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::Stream;
use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::sync::mpsc::{self, error::TrySendError};

use super::attempt::Attempt;
use crate::scheduler::model::{JobData, JobKey, RunId, RunRecord};

/// A listener's queue is allocated as it fills, so a generous bound costs nothing.
const MAX_BEHIND: usize = 1 << 18;

/// Something that happened to a job in this process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The job.
    pub job: JobKey,
    /// The trigger, or `None` for a requested run.
    pub trigger: Option<String>,
    /// What happened.
    pub kind: EventKind,
    /// With [`EventKind::Failed`], if the job's code was called in this process.
    pub failure: Option<Arc<FailureDetails>>,
}

/// What an error reporter needs to know of a failed attempt, besides its record. It equals only
/// itself.
#[derive(Debug)]
#[non_exhaustive]
pub struct FailureDetails {
    /// What the job returned, with its causes and backtrace. A panic is an
    /// [`AttemptError`](crate::scheduler::AttemptError). After a timeout there may be none.
    pub error: Option<anyhow::Error>,
    /// The data of its trigger or request.
    pub data: JobData,
    /// The meta of its request.
    pub meta: JobData,
    /// The partition of its request.
    pub partition: Option<String>,
}

impl FailureDetails {
    pub(super) fn of(attempt: &Attempt, error: Option<anyhow::Error>) -> Self {
        Self {
            error,
            data: attempt.input.data.clone(),
            meta: attempt.input.meta.clone(),
            partition: attempt.run.partition().map(Into::into),
        }
    }
}

impl PartialEq for FailureDetails {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for FailureDetails {}

/// What happened to a job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A trigger was set going, or a run was requested.
    Scheduled {
        /// When it is first due.
        at: Timestamp,
    },
    /// An attempt began.
    Started {
        /// The run.
        run: RunId,
        /// Counted from 1.
        attempt: u32,
        /// The tick, or the time that was requested.
        scheduled_at: Timestamp,
    },
    /// An attempt succeeded.
    Succeeded(RunRecord),
    /// An attempt failed, panicked or timed out.
    Failed {
        /// The attempt.
        record: RunRecord,
        /// The wait before the next one, if there is to be one.
        retry_in: Option<Duration>,
    },
    /// An attempt returned a [`Snooze`](crate::scheduler::Snooze).
    Snoozed {
        /// The attempt.
        record: RunRecord,
        /// The wait before it starts again.
        wait: Duration,
    },
    /// An attempt was vetoed, interrupted, or cut off by shutdown.
    Stopped(RunRecord),
    /// A tick was skipped, because the trigger's previous run was unfinished.
    Skipped {
        /// The tick.
        tick: Timestamp,
    },
    /// Ticks were missed, and the job's misfire policy was applied.
    Misfired {
        /// The first of them.
        since: Timestamp,
    },
}

/// A stream of the scheduler's events, which ends when the host has stopped.
///
/// The scheduler never waits for a listener. One that falls 262,144 events behind loses newer
/// ones until it catches up, and [`missed`](Self::missed) counts them.
#[derive(Debug)]
pub struct Events {
    queue: mpsc::Receiver<Event>,
    missed: Arc<AtomicU64>,
}

impl Events {
    /// The next event, or `None` once the host has stopped.
    ///
    /// # Cancel safety
    ///
    /// No event is lost if the future is dropped.
    pub async fn recv(&mut self) -> Option<Event> {
        self.queue.recv().await
    }

    /// How many events this listener has lost by being slow.
    pub fn missed(&self) -> u64 {
        self.missed.load(Ordering::Relaxed)
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.queue.poll_recv(cx)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Listeners {
    /// Spares the firing path the lock, and the building of events, while nobody listens.
    any: AtomicBool,
    closed: AtomicBool,
    queues: RwLock<Vec<(mpsc::Sender<Event>, Arc<AtomicU64>)>>,
}

impl Listeners {
    pub(crate) fn subscribe(&self) -> Events {
        let (sender, queue) = mpsc::channel(MAX_BEHIND);
        let missed = Arc::default();
        let mut queues = self.queues.write();
        queues.retain(|(sender, _)| !sender.is_closed());
        if !self.closed.load(Ordering::Relaxed) {
            queues.push((sender, Arc::clone(&missed)));
            self.any.store(true, Ordering::Relaxed);
        }
        Events { queue, missed }
    }

    pub(crate) fn emit(&self, job: &JobKey, trigger: Option<&str>, kind: impl Fn() -> EventKind) {
        self.emit_with(job, trigger, None, kind);
    }

    pub(crate) fn emit_with(
        &self,
        job: &JobKey,
        trigger: Option<&str>,
        failure: Option<&Arc<FailureDetails>>,
        kind: impl Fn() -> EventKind,
    ) {
        if !self.any.load(Ordering::Relaxed) {
            return;
        }
        let queues = self.queues.read();
        let mut any = false;
        for (sender, missed) in &*queues {
            let room = sender.try_reserve();
            any |= !matches!(room, Err(TrySendError::Closed(())));
            match room {
                Ok(room) => room.send(Event {
                    job: job.clone(),
                    trigger: trigger.map(Into::into),
                    kind: kind(),
                    failure: failure.cloned(),
                }),
                Err(_) => _ = missed.fetch_add(1, Ordering::Relaxed),
            }
        }
        if !any {
            self.any.store(false, Ordering::Relaxed);
        }
    }

    pub(crate) fn close(&self) {
        let mut queues = self.queues.write();
        self.closed.store(true, Ordering::Relaxed);
        queues.clear();
    }
}
