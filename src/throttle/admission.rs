//! Who may run under a concurrency limit. It has no clock, lock or waker.
//!
//! Waiting items are ordered by priority, then by arrival, and only the first may start.

use super::priority::Priority;
use super::queue::{Queue, Ticket};

/// A concurrency limit and the items that wait for it. It allocates nothing until one waits.
#[derive(Debug)]
pub(super) struct ConcurrencyLimiter<T> {
    limit: Option<u32>,
    running: u64,
    pub(super) queue: Queue<T>,
}

impl<T> ConcurrencyLimiter<T> {
    /// `None` is no limit.
    pub(super) const fn new(limit: Option<u32>) -> Self {
        Self {
            limit,
            running: 0,
            queue: Queue::new(),
        }
    }

    /// Changes the limit, without interrupting anything that is running.
    pub(super) fn set_limit(&mut self, limit: Option<u32>) {
        self.limit = limit;
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn release(&mut self, weight: u32) {
        self.running -= u64::from(weight);
    }

    /// Whether a newcomer would be first in the queue, and fits.
    pub(super) fn has_turn(&self, priority: Priority, weight: u32) -> bool {
        !self.queue.has_any_ahead_of(priority) && self.fits(weight)
    }

    /// The first waiting item and its weight, if it fits.
    pub(super) fn next_in_turn(&self) -> Option<(Ticket, u32)> {
        let (ticket, entry) = self.queue.first()?;
        self.fits(entry.weight).then_some((ticket, entry.weight))
    }

    pub(super) fn occupy(&mut self, weight: u32) {
        self.running += u64::from(weight);
    }

    fn fits(&self, weight: u32) -> bool {
        (self.limit).is_none_or(|limit| self.running + u64::from(weight) <= limit.into())
    }
}
