//! A pool of the allocations of ticks that have ended, for reuse by later ticks.
//!
//! When thousands of triggers fire together, entries and attempts are allocated and freed by the hundred,
//! which is the system allocator's slowest case. Only allocations that hold no user data are pooled.

use std::collections::VecDeque;
use std::sync::Arc;

use super::entry::Entry;
use crate::scheduler::executor::attempt::Attempt;

const MAX_KEPT: usize = 1024;

#[derive(Default)]
pub(super) struct AllocationPool {
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    entries: Vec<Box<Entry>>,
    /// Oldest first, since the executor drops its reference to each shortly after the store does.
    attempts: VecDeque<Arc<Attempt>>,
}

impl AllocationPool {
    pub(super) fn boxed(&mut self, entry: Entry) -> Box<Entry> {
        let Some(mut spare) = self.entries.pop() else {
            return Box::new(entry);
        };
        *spare = entry;
        spare
    }

    pub(super) fn shared(&mut self, attempt: Attempt) -> Arc<Attempt> {
        if let Some(mut spare) = self.attempts.pop_front_if(|it| Arc::strong_count(it) == 1)
            && let Some(unshared) = Arc::get_mut(&mut spare)
        {
            *unshared = attempt;
            return spare;
        }
        Arc::new(attempt)
    }

    pub(super) fn keep_entry(&mut self, entry: Box<Entry>) {
        let is_bare =
            entry.input.is_empty() && entry.relations.is_none() && entry.outcome.is_none();
        let entries = &mut self.entries;
        if is_bare && entry.attempts.is_empty() && entries.len() < MAX_KEPT {
            entries.push(entry);
        }
    }

    pub(super) fn keep_attempt(&mut self, attempt: Arc<Attempt>) {
        if attempt.is_bare() {
            let attempts = &mut self.attempts;
            // Evict the oldest, so that an attempt that a user still references cannot block the front
            // for ever.
            if attempts.len() == MAX_KEPT {
                attempts.pop_front();
            }
            attempts.push_back(attempt);
        }
    }
}
