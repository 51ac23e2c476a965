//! The allocations of ticks that have ended, kept for the next ones.
//!
//! A herd allocates and frees them by the hundred and on different threads, which is the system
//! allocator's slowest case. Only those that hold nothing of a user's are kept.

use std::collections::VecDeque;
use std::sync::Arc;

use super::entry::Entry;
use crate::scheduler::executor::attempt::Attempt;

const MAX_SPARES: usize = 4096;

#[derive(Default)]
pub(super) struct Spares {
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    entries: Vec<Box<Entry>>,
    /// Oldest first, since the executor lets go of each a moment after the store does.
    attempts: VecDeque<Arc<Attempt>>,
}

impl Spares {
    pub(super) fn boxed(&mut self, entry: Entry) -> Box<Entry> {
        let Some(mut spare) = self.entries.pop() else {
            return Box::new(entry);
        };
        *spare = entry;
        spare
    }

    pub(super) fn shared(&mut self, attempt: Attempt) -> Arc<Attempt> {
        if let Some(mut spare) = self.attempts.pop_front_if(|it| Arc::strong_count(it) == 1)
            && let Some(place) = Arc::get_mut(&mut spare)
        {
            *place = attempt;
            return spare;
        }
        Arc::new(attempt)
    }

    pub(super) fn keep_entry(&mut self, entry: Box<Entry>) {
        let is_bare = entry.input.is_empty() && entry.extras.is_none() && entry.outcome.is_none();
        if is_bare && entry.attempts.is_empty() && self.entries.len() < MAX_SPARES {
            self.entries.push(entry);
        }
    }

    pub(super) fn keep_attempt(&mut self, attempt: Arc<Attempt>) {
        if attempt.is_bare() {
            // One that a user holds on to must not stay at the front.
            if self.attempts.len() == MAX_SPARES {
                self.attempts.pop_front();
            }
            self.attempts.push_back(attempt);
        }
    }
}
