//! A mailbox's messages and timers, and their order of delivery. No clock is read here.
//!
//! A due timer is never moved into the queue. It is delivered straight from `Timers`, so it needs no
//! room, and can be cancelled until it is passed to the handler.

use std::collections::VecDeque;

use super::timers::{DeliveryOrder, Now, Payload, Pending, TimerId, Timers};
use crate::clock::clock_kind::ClockKind;

struct QueuedMessage<M> {
    order: DeliveryOrder,
    holds_room: bool,
    message: M,
}

pub(super) struct Delivery<M> {
    pub payload: Payload<M>,
    /// Whether taking it has made room for another sender.
    pub frees_room: bool,
}

pub(super) struct Inbox<M> {
    messages: VecDeque<QueuedMessage<M>>,
    pub timers: Timers<M>,
    /// Wrapping is safe: serials are compared only within one timer slot or one nanosecond.
    serial: u32,
}

impl<M> Default for Inbox<M> {
    fn default() -> Self {
        Self {
            messages: VecDeque::new(),
            timers: Timers::default(),
            serial: 0,
        }
    }
}

impl<M> Inbox<M> {
    /// The messages and due timers that are waiting for the handler.
    pub(super) fn backlog(&self, now: Now) -> usize {
        self.messages.len() + self.timers.count_due(now)
    }

    pub(super) fn has_messages(&self) -> bool {
        !self.messages.is_empty()
    }

    pub(super) fn post(&mut self, message: M, time: u64, holds_room: bool) {
        let order = DeliveryOrder {
            time,
            serial: self.next_serial(),
        };
        self.messages.push_back(QueuedMessage {
            order,
            holds_room,
            message,
        });
    }

    /// Sets a timer, and says whether it is now the first on its clock.
    pub(super) fn schedule(
        &mut self,
        payload: Payload<M>,
        clock_kind: ClockKind,
        due: u64,
        is_own: bool,
    ) -> (TimerId, bool) {
        let serial = self.next_serial();
        self.timers.insert(Pending {
            clock_kind,
            due,
            serial,
            is_own,
            payload,
        })
    }

    /// Takes whatever was sent, or fell due, first.
    pub(super) fn take(&mut self, now: Now) -> Option<Delivery<M>> {
        let rival = self.messages.front().map(|letter| letter.order);
        if let Some(payload) = self.timers.take_due(now, rival) {
            return Some(Delivery {
                payload,
                frees_room: false,
            });
        }
        let QueuedMessage {
            message,
            holds_room,
            ..
        } = self.messages.pop_front()?;
        Some(Delivery {
            payload: Payload::Once(message),
            frees_room: holds_room,
        })
    }

    fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }
}
