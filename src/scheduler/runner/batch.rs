//! The runs that one drainer has taken up.
//!
//! Taking and settling runs by the batch keeps drainers off the shared locks. Each batch has a
//! lock of its own all the same, so that others can empty it when a job blocks its drainer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::attempt::Attempt;
use super::ledger::{Dispatch, Ended};

/// The most runs in a batch.
pub(crate) const BATCH: usize = 128;

pub(super) type SharedBatch = Arc<Mutex<Batch>>;

#[derive(Default)]
pub(super) struct Batch {
    pub(super) to_start: VecDeque<(Seat, Step)>,
    pub(super) to_settle: Vec<(Seat, Ended)>,
    /// Pending runs may be put back, and those that got a task may leave their endings here. It is
    /// set only while the drainer is sure to come back, or else to be relieved.
    pub(super) is_open: bool,
}

pub(super) enum Step {
    Begin(Dispatch),
    /// In a herd, a pending run is polled once more when the batch comes round to it. One that
    /// only yielded, or met a busy lock or a spent budget, then needs no task after all.
    Resume(Attempt),
}

/// Stands for the places under the limits that a run holds.
pub(super) struct Seat(pub(super) usize);

impl Batch {
    pub(super) fn is_empty(&self) -> bool {
        self.to_start.is_empty() && self.to_settle.is_empty()
    }

    /// Takes the more urgent half of what `other` has not started, and all that it has not settled.
    pub(super) fn relieve(&mut self, other: &mut Self) {
        let half = other.to_start.len().div_ceil(2);
        self.to_start.extend(other.to_start.drain(..half));
        self.to_settle.append(&mut other.to_settle);
    }
}

/// What a drainer has done since it last let other tasks have its thread.
#[derive(Default)]
pub(super) struct Turn {
    batches: u32,
    tasks: u32,
    busy_for: Duration,
}

impl Turn {
    pub(super) fn count_batch(&mut self) {
        self.batches += 1;
    }

    pub(super) fn count_task(&mut self) {
        self.tasks += 1;
    }

    pub(super) fn count_time(&mut self, busy_for: Duration) {
        self.busy_for += busy_for;
    }

    pub(super) fn is_slow(&self) -> bool {
        self.busy_for > Duration::from_micros(200)
    }

    /// tokio comes back to a drainer within 61 polls. Were it to make more tasks than those can
    /// finish, they would pile up and grow cold.
    pub(super) fn is_over(&self) -> bool {
        self.batches > 2 || self.tasks >= 16 || self.is_slow()
    }
}
