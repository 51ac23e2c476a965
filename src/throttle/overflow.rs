//! A bound on the queue, and which call is refused when it is reached.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::priority::Priority;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct QueueBound {
    pub(super) max: usize,
    #[serde(default)]
    pub(super) overflow: Overflow,
}

/// Who is refused when a call must wait and the queue is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Overflow {
    /// The new call.
    #[default]
    RefuseNew,
    /// The oldest of the least urgent waiters; the new call if all are more urgent than it.
    DropOldest,
    /// Like `DropOldest`, but the new call is also refused if the least urgent waiter has its priority.
    DropLessUrgent,
    /// The new call and every waiter, and then each new call until `penalty` passes with no arrival.
    Block {
        /// How long no call must arrive before calls are accepted again.
        penalty: Duration,
    },
}

impl Overflow {
    /// Whether the least urgent waiter gives its place to a newcomer.
    pub(super) fn displaces(self, waiter: Priority, newcomer: Priority) -> bool {
        match self {
            Self::RefuseNew | Self::Block { .. } => false,
            Self::DropOldest => waiter >= newcomer,
            Self::DropLessUrgent => waiter > newcomer,
        }
    }

    pub(super) fn penalty(self) -> Option<Duration> {
        match self {
            Self::Block { penalty } => Some(penalty),
            _ => None,
        }
    }
}
