//! A sliding window: a cap on what starts in any span of a given length.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::stopwatch::{NEVER, nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Window {
    pub(super) count: u32,
    pub(super) per: Duration,
}

/// The starts that are still inside a window.
#[derive(Debug, Default)]
pub(super) struct WindowLog {
    starts: VecDeque<Start>,
    /// All weight ever charged.
    total: u64,
    /// The part of `total` that has left the window.
    forgotten: u64,
}

#[derive(Debug)]
struct Start {
    at: u64,
    /// `WindowLog::total` just after this start.
    total: u64,
}

impl WindowLog {
    pub(super) fn ready_at(&self, window: Window, weight: u64) -> u64 {
        let must_leave = (self.total + weight).saturating_sub(window.count.into());
        if must_leave <= self.forgotten {
            return 0;
        }
        let last_to_leave = (self.starts).partition_point(|start| start.total < must_leave);
        (self.starts.get(last_to_leave)).map_or(NEVER, |start| start.at + nanos(window.per))
    }

    pub(super) fn charge(&mut self, window: Window, weight: u64, now: u64) {
        let span = nanos(window.per);
        while let Some(old) = self.starts.pop_front_if(|start| start.at + span <= now) {
            self.forgotten = old.total;
        }
        if weight > 0 {
            self.total += weight;
            let total = self.total;
            self.starts.push_back(Start { at: now, total });
        }
    }
}
