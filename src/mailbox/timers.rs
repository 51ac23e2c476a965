//! Messages that are due later. No clock is read here.
//!
//! A timer lives in a slab, and a heap holds a small key for it. Cancelling leaves the key behind,
//! to be skipped when it reaches the top, or swept before stale keys make the heap grow. So setting
//! and cancelling take constant time on average.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use slab::Slab;

use crate::clock::clock_kind::{ClockKind, Moment};

/// Storage up to this many timers is not worth sweeping or giving back.
const SMALL: usize = 1024;
/// Roughly how many keys a sweep gets through in the time of one pop from a large heap.
const KEYS_SWEPT_PER_POP: usize = 32;

/// Monotonic time is in nanoseconds since the mailbox was made. Wall time is in microseconds since
/// `Timestamp::MIN`, which fits every date into 64 bits.
pub(super) type Now = Moment<u64>;

/// `time` in microseconds of the wall clock: rounded down, and rounded up.
pub(super) fn to_wall_micros(time: Timestamp) -> (u64, u64) {
    let nanos = time
        .duration_since(Timestamp::MIN)
        .as_nanos()
        .unsigned_abs();
    ((nanos / 1000) as u64, nanos.div_ceil(1000) as u64)
}

pub(super) fn from_wall_micros(micros: u64) -> Timestamp {
    Timestamp::MIN
        .checked_add(Duration::from_micros(micros))
        .unwrap_or(Timestamp::MAX)
}

/// A position in the delivery order that a mailbox's messages and timers share.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DeliveryOrder {
    pub time: u64,
    /// Breaks ties, which are common under paused time.
    pub serial: u32,
}

/// Identifies a timer. The serial distinguishes it from later timers in the same slot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimerId {
    serial: u32,
    slot: u32,
}

pub(super) enum Payload<M> {
    Once(M),
    Repeated(Arc<Interval<M>>),
}

pub(super) struct Interval<M> {
    /// In nanoseconds, and not zero.
    pub period: u64,
    pub make: Box<dyn Fn() -> M + Send + Sync>,
}

impl<M> Payload<M> {
    /// Runs the user's closure, so never call it under a lock.
    pub(super) fn into_message(self) -> M {
        match self {
            Self::Once(message) => message,
            Self::Repeated(interval) => (interval.make)(),
        }
    }
}

pub(super) struct Pending<M> {
    pub clock_kind: ClockKind,
    pub due: u64,
    pub serial: u32,
    /// Whether the service set it for itself.
    pub is_own: bool,
    pub payload: Payload<M>,
}

type Keys = BinaryHeap<Reverse<(u64, TimerId)>>;

pub(super) struct Timers<M> {
    pending: Slab<Pending<M>>,
    /// One heap for each `ClockKind`.
    keys: [Keys; 2],
}

impl<M> Default for Timers<M> {
    fn default() -> Self {
        Self {
            pending: Slab::new(),
            keys: Default::default(),
        }
    }
}

impl<M> Timers<M> {
    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn count_due(&self, now: Now) -> usize {
        self.pending
            .iter()
            .filter(|(_, timer)| timer.due <= now.on(timer.clock_kind))
            .count()
    }

    pub(super) fn needs_wall_clock(&self) -> bool {
        !self.keys[ClockKind::Wall as usize].is_empty()
    }

    /// Adds a timer, and says whether it is now the first on its clock.
    pub(super) fn insert(&mut self, timer: Pending<M>) -> (TimerId, bool) {
        let Pending {
            clock_kind,
            due,
            serial,
            ..
        } = timer;
        if self.keys[clock_kind as usize].len() > 2 * self.len() + SMALL {
            self.sweep(clock_kind);
        }
        let slot = self
            .pending
            .insert(timer)
            .try_into()
            .expect("fewer than 2^32 timers fit in memory");
        let id = TimerId { serial, slot };
        let keys = &mut self.keys[clock_kind as usize];
        keys.push(Reverse((due, id)));
        (id, keys.peek() == Some(&Reverse((due, id))))
    }

    pub(super) fn get(&self, id: TimerId) -> Option<&Pending<M>> {
        find(&self.pending, id)
    }

    pub(super) fn remove(&mut self, id: TimerId) -> Option<Pending<M>> {
        self.get(id)?;
        let timer = self.pending.remove(id.slot as usize);
        self.free_if_empty();
        Some(timer)
    }

    /// Removes the timers that the service set for itself.
    pub(super) fn remove_own(&mut self) -> Vec<Pending<M>> {
        let own = self.pending.iter().filter(|(_, timer)| timer.is_own);
        let slots: Vec<usize> = own.map(|(slot, _)| slot).collect();
        let removed = slots
            .into_iter()
            .map(|slot| self.pending.remove(slot))
            .collect();
        self.free_if_empty();
        removed
    }

    fn free_if_empty(&mut self) {
        if self.pending.is_empty() && self.pending.capacity() > SMALL {
            *self = Self::default();
        }
    }

    /// Drops every stale key on `clock_kind`.
    fn sweep(&mut self, clock_kind: ClockKind) {
        self.keys[clock_kind as usize]
            .retain(|&Reverse((_, id))| find(&self.pending, id).is_some());
    }

    /// When the first timer on `clock_kind` is due.
    pub(super) fn first_due(&mut self, clock_kind: ClockKind) -> Option<u64> {
        self.first(clock_kind).map(|(due, _)| due)
    }

    fn first(&mut self, clock_kind: ClockKind) -> Option<(u64, TimerId)> {
        let keys = &mut self.keys[clock_kind as usize];
        for _ in 0..SMALL + keys.len() / KEYS_SWEPT_PER_POP {
            let Reverse((due, id)) = *keys.peek()?;
            if find(&self.pending, id).is_some() {
                return Some((due, id));
            }
            keys.pop();
        }
        self.sweep(clock_kind);
        self.first(clock_kind)
    }

    /// Takes the timer that has been due longest, unless `rival`, the first message, comes before it.
    pub(super) fn take_due(
        &mut self,
        now: Now,
        rival: Option<DeliveryOrder>,
    ) -> Option<Payload<M>> {
        let due_on = |clock_kind| {
            let (due, id) = self.first(clock_kind)?;
            let overdue = now.on(clock_kind).checked_sub(due)?;
            let time = match clock_kind {
                ClockKind::Monotonic => due,
                ClockKind::Wall => now.monotonic.saturating_sub(overdue.saturating_mul(1000)),
            };
            Some((
                DeliveryOrder {
                    time,
                    serial: id.serial,
                },
                clock_kind,
                id,
            ))
        };
        let due = [ClockKind::Monotonic, ClockKind::Wall]
            .into_iter()
            .filter_map(due_on);
        let (order, clock_kind, id) = due.min_by_key(|&(order, ..)| order)?;
        if rival.is_some_and(|rival| rival < order) {
            return None;
        }

        let keys = &mut self.keys[clock_kind as usize];
        keys.pop();
        let timer = &mut self.pending[id.slot as usize];
        let Payload::Repeated(interval) = &timer.payload else {
            return self.remove(id).map(|timer| timer.payload);
        };
        // Whole periods, so that it neither drifts nor makes up for missed ticks.
        timer.due += ((now.monotonic - timer.due) / interval.period + 1) * interval.period;
        keys.push(Reverse((timer.due, id)));
        Some(Payload::Repeated(interval.clone()))
    }
}

fn find<M>(pending: &Slab<Pending<M>>, id: TimerId) -> Option<&Pending<M>> {
    pending
        .get(id.slot as usize)
        .filter(|timer| timer.serial == id.serial)
}
