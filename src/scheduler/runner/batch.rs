//! The runs that one drainer has taken up.
//!
//! Taking and settling runs by the batch keeps drainers off the shared locks. Each batch has a
//! lock of its own all the same, so that others can empty it when a job blocks its drainer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::ledger::{Dispatch, Ended};

/// The most runs in a batch.
pub(crate) const BATCH: usize = 128;

pub(super) type SharedBatch = Arc<Mutex<Batch>>;

#[derive(Default)]
pub(super) struct Batch {
    pub(super) to_start: VecDeque<(Seat, Dispatch)>,
    pub(super) to_settle: Vec<(Seat, Ended)>,
    /// Runs that got a task may leave their endings here too. It is set only while the drainer is
    /// sure to come back, or else to be relieved.
    pub(super) is_open: bool,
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

    /// `None` for a run that was given a task.
    pub(super) fn count(&mut self, run: Option<&Ended>) {
        match run {
            Some(run) => {
                self.busy_for += run
                    .ending
                    .as_ref()
                    .map(|it| it.duration)
                    .unwrap_or_default()
            }
            None => self.tasks += 1,
        }
    }

    pub(super) fn is_slow(&self) -> bool {
        self.busy_for > Duration::from_micros(200)
    }

    /// More tasks at once would overflow the worker's own queue, and grow cold in the shared one.
    pub(super) fn is_over(&self) -> bool {
        self.batches > 2 || self.tasks >= 32 || self.is_slow()
    }
}
