//! A queue ordered by priority and then arrival, which anyone can leave in constant time.
//!
//! Each priority is a doubly linked list through one slab. An entry can step out of the queue and keep
//! its ticket, and later step back into the place that its arrival gives it.

use std::num::NonZeroU128;

use slab::Slab;

use super::priority::Priority;

const NONE: u32 = u32::MAX;

/// An emptied queue gives back its memory if it had room for more entries than this.
const KEPT_CAPACITY: usize = 1024;

/// Names one entry. Once that entry is removed it names nothing, even if the slot is used again.
/// Tickets sort by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Ticket(NonZeroU128);

// One integer and not two fields, because futures that hold an `Option<Ticket>` with padding in it
// are measurably slower to make.
impl Ticket {
    fn new(arrival: u64, slot: u32) -> Self {
        Self(NonZeroU128::MIN | u128::from(arrival) << 64 | u128::from(slot) << 32)
    }

    fn arrival(self) -> u64 {
        (self.0.get() >> 64) as u64
    }

    fn slot(self) -> u32 {
        (self.0.get() >> 32) as u32
    }
}

#[derive(Debug)]
pub(super) struct Entry<T> {
    pub(super) item: T,
    pub(super) priority: Priority,
    pub(super) weight: u32,
    arrival: u64,
    queued: bool,
    previous: u32,
    next: u32,
}

#[derive(Clone, Copy, Debug)]
struct PriorityList {
    first: u32,
    last: u32,
}

#[derive(Debug)]
pub(super) struct Queue<T> {
    entries: Slab<Entry<T>>,
    lists: [PriorityList; Priority::LEVELS],
    /// Bit `n` is set while level `n` has entries.
    busy_levels: u32,
    queued: u32,
    arrivals: u64,
    /// The last slot put back. Entries return roughly in order, so `step_back` searches from here.
    stepped_back: u32,
}

impl<T> Queue<T> {
    pub(super) const fn new() -> Self {
        let empty = PriorityList {
            first: NONE,
            last: NONE,
        };
        Self {
            entries: Slab::new(),
            lists: [empty; Priority::LEVELS],
            busy_levels: 0,
            queued: 0,
            arrivals: 0,
            stepped_back: NONE,
        }
    }

    /// How many entries are queued.
    pub(super) fn len(&self) -> usize {
        self.queued as usize
    }

    /// Whether a new entry of that priority would be queued behind another.
    pub(super) fn has_any_ahead_of(&self, priority: Priority) -> bool {
        self.busy_levels.trailing_zeros() <= priority.level().into()
    }

    /// The oldest of the most urgent entries.
    pub(super) fn first(&self) -> Option<(Ticket, &Entry<T>)> {
        self.first_of_level(self.busy_levels.trailing_zeros())
    }

    /// The oldest of the least urgent entries.
    pub(super) fn least_urgent(&self) -> Option<(Ticket, &Entry<T>)> {
        self.first_of_level(self.busy_levels.checked_ilog2()?)
    }

    fn first_of_level(&self, level: u32) -> Option<(Ticket, &Entry<T>)> {
        let slot = self.lists.get(level as usize)?.first;
        let entry = &self.entries[slot as usize];
        Some((Ticket::new(entry.arrival, slot), entry))
    }

    pub(super) fn get_mut(&mut self, ticket: Ticket) -> Option<&mut Entry<T>> {
        let entry = self.entries.get_mut(ticket.slot() as usize)?;
        (entry.arrival == ticket.arrival()).then_some(entry)
    }

    /// Every entry, queued or not, in no particular order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Ticket, &Entry<T>)> {
        self.entries
            .iter()
            .map(|(slot, entry)| (Ticket::new(entry.arrival, slot as u32), entry))
    }

    pub(super) fn push(&mut self, item: T, priority: Priority, weight: u32) -> Ticket {
        let arrival = self.arrivals;
        self.arrivals += 1;
        let slot = self.entries.insert(Entry {
            item,
            priority,
            weight,
            arrival,
            queued: false,
            previous: NONE,
            next: NONE,
        });
        let slot = u32::try_from(slot).expect("memory runs out before 2^32 entries");
        self.link(slot, self.lists[usize::from(priority.level())].last, NONE);
        Ticket::new(arrival, slot)
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<Entry<T>> {
        self.get_mut(ticket)?;
        self.step_out(ticket);
        let entry = self.entries.remove(ticket.slot() as usize);
        if self.entries.is_empty() && self.entries.capacity() > KEPT_CAPACITY {
            self.entries = Slab::new();
        }
        Some(entry)
    }

    /// Takes an entry out of the queue, if it is in it, but keeps it.
    pub(super) fn step_out(&mut self, ticket: Ticket) {
        let Some(entry) = self.get_mut(ticket).filter(|entry| entry.queued) else {
            return;
        };
        entry.queued = false;
        let (level, previous, next) = (entry.priority.level(), entry.previous, entry.next);
        self.join(level, previous, next);
        self.queued -= 1;
        if previous == NONE && next == NONE {
            self.busy_levels &= !(1 << level);
        }
    }

    /// Puts an entry back in the queue, ahead of all of its priority that arrived after it.
    pub(super) fn step_back(&mut self, ticket: Ticket) {
        let Some(entry) = self.get_mut(ticket).filter(|entry| !entry.queued) else {
            return;
        };
        let priority = entry.priority;
        let nearby = (self.entries.get(self.stepped_back as usize))
            .filter(|other| other.queued && other.priority == priority);
        let (mut previous, mut next) = match nearby {
            Some(other) => (self.stepped_back, other.next),
            None => (NONE, self.lists[usize::from(priority.level())].first),
        };
        while let Some(other) = self.entries.get(previous as usize)
            && other.arrival > ticket.arrival()
        {
            (previous, next) = (other.previous, previous);
        }
        while let Some(other) = self.entries.get(next as usize)
            && other.arrival < ticket.arrival()
        {
            (previous, next) = (next, other.next);
        }
        self.link(ticket.slot(), previous, next);
        self.stepped_back = ticket.slot();
    }

    fn link(&mut self, slot: u32, previous: u32, next: u32) {
        let entry = &mut self.entries[slot as usize];
        entry.queued = true;
        let level = entry.priority.level();
        self.join(level, previous, slot);
        self.join(level, slot, next);
        self.queued += 1;
        self.busy_levels |= 1 << level;
    }

    /// Makes two slots neighbours. `NONE` stands for an end of the list.
    fn join(&mut self, level: u8, previous: u32, next: u32) {
        let list = &mut self.lists[usize::from(level)];
        match self.entries.get_mut(previous as usize) {
            Some(entry) => entry.next = next,
            None => list.first = next,
        }
        match self.entries.get_mut(next as usize) {
            Some(entry) => entry.previous = previous,
            None => list.last = previous,
        }
    }
}
