//! The runs that one drainer has taken up.
//!
//! Taking and settling runs by the batch keeps drainers off the shared locks. Each batch has a
//! lock of its own all the same, so that others can empty it when a job blocks its drainer.

use std::collections::VecDeque;
use std::sync::Arc;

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
    /// In a herd, a pending run is polled once more after a few others. One that only yielded, or
    /// met a lock that is busy for a moment, then needs no task after all.
    Resume(Attempt),
}

/// Stands for the places under the limits that a run holds.
pub(super) struct Seat(pub(super) usize);

impl Batch {
    pub(super) fn is_empty(&self) -> bool {
        self.to_start.is_empty() && self.to_settle.is_empty()
    }

    /// Lets a few other runs go first. With more of them pending at once, their memory would
    /// overflow the allocator's cache for this thread.
    pub(super) fn put_back(&mut self, seat: Seat, attempt: Attempt) {
        let place = self.to_start.len().min(5);
        self.to_start.insert(place, (seat, Step::Resume(attempt)));
    }

    /// Takes the more urgent half of what `other` has not started, and all that it has not settled.
    pub(super) fn relieve(&mut self, other: &mut Self) {
        let half = other.to_start.len().div_ceil(2);
        self.to_start.extend(other.to_start.drain(..half));
        self.to_settle.append(&mut other.to_settle);
    }
}
