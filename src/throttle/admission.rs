//! Who may run under a concurrency limit. It has no clock, lock or waker: the scheduler and the
//! throttle each keep one under a lock of their own.
//!
//! Waiting items are ordered by priority, then by arrival, and only the first may start.

use super::priority::Priority;
use super::queue::{Queue, Ticket};

/// A concurrency limit and the items that wait for it. It allocates nothing until one waits.
#[derive(Debug)]
pub(crate) struct Admission<T> {
    limit: Option<u32>,
    running: u64,
    pub(super) queue: Queue<T>,
}

impl<T> Admission<T> {
    /// `None` is no limit.
    pub(crate) const fn new(limit: Option<u32>) -> Self {
        Self {
            limit,
            running: 0,
            queue: Queue::new(),
        }
    }

    /// Interrupts nothing. Follow it with [`pop`](Self::pop) until that gives `None`.
    pub(crate) fn set_limit(&mut self, limit: Option<u32>) {
        self.limit = limit;
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn limit(&self) -> Option<u32> {
        self.limit
    }

    /// The weight admitted and not yet released.
    pub(crate) fn running(&self) -> u64 {
        self.running
    }

    pub(crate) fn waiting(&self) -> usize {
        self.queue.len()
    }

    /// Admits an item of weight 1 now and gives it back, or queues it for [`pop`](Self::pop).
    pub(crate) fn offer(&mut self, item: T, priority: Priority) -> Option<T> {
        if self.has_turn(priority, 1) {
            self.occupy(1);
            Some(item)
        } else {
            self.queue.push(item, priority, 1);
            None
        }
    }

    /// The waiting items.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.queue.iter().map(|(_, entry)| &entry.item)
    }

    /// Admits the first waiting item, if there is room for it.
    pub(crate) fn pop(&mut self) -> Option<T> {
        let (ticket, weight) = self.next_in_turn()?;
        self.occupy(weight);
        self.remove(ticket)
    }

    /// Gives back admitted weight: 1 for an item that came through [`offer`](Self::offer).
    /// Follow it with [`pop`](Self::pop).
    pub(crate) fn release(&mut self, weight: u32) {
        self.running -= u64::from(weight);
    }

    /// Takes out a waiting item. `None` if it has left the queue already.
    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        Some(self.queue.remove(ticket)?.item)
    }

    /// Takes out the waiting items in order, as the iterator is consumed, and admits none.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| self.remove(self.queue.first()?.0))
    }

    /// Whether a newcomer would be first in line, and fits.
    pub(super) fn has_turn(&self, priority: Priority, weight: u32) -> bool {
        !self.queue.has_any_ahead_of(priority) && self.fits(weight)
    }

    /// The first waiting item and its weight, if it fits.
    pub(super) fn next_in_turn(&self) -> Option<(Ticket, u32)> {
        let (ticket, entry) = self.queue.first()?;
        self.fits(entry.weight).then_some((ticket, entry.weight))
    }

    pub(crate) fn occupy(&mut self, weight: u32) {
        self.running += u64::from(weight);
    }

    fn fits(&self, weight: u32) -> bool {
        (self.limit).is_none_or(|limit| self.running + u64::from(weight) <= limit.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_start_by_priority_then_arrival_as_room_appears() {
        let mut admission = Admission::new(Some(1));
        let first = admission.offer('a', Priority::LOW);
        assert_eq!(first, Some('a'));
        assert_eq!(admission.offer('b', Priority::LOW), None);
        assert_eq!(admission.offer('c', Priority::HIGH), None);
        assert_eq!(admission.offer('d', Priority::HIGH), None);
        assert_eq!(admission.pop(), None);
        admission.release(1);
        assert_eq!((admission.pop(), admission.pop()), (Some('c'), None));
        admission.set_limit(None);
        assert_eq!((admission.pop(), admission.pop()), (Some('d'), Some('b')));
        assert_eq!((admission.running(), admission.waiting()), (3, 0));
    }

    #[test]
    fn a_spent_ticket_does_not_remove_the_next_user_of_its_slot() {
        let mut admission = Admission::new(Some(0));
        let spent = admission.queue.push('a', Priority::NORMAL, 1);
        assert_eq!(admission.remove(spent), Some('a'));
        assert_eq!(admission.offer('b', Priority::NORMAL), None);
        assert_eq!(admission.offer('c', Priority::HIGHEST), None);
        assert_eq!(admission.remove(spent), None);
        assert_eq!(admission.drain().collect::<String>(), "cb");
    }
}
