//! The unfinished runs of each trigger whose runs go one at a time.

use std::collections::VecDeque;

use foldhash::HashMap;
use slotmap::SecondaryMap;

use super::timetable::TriggerId;
use crate::scheduler::model::RunId;

#[derive(Default)]
pub(super) struct Series {
    /// A removed trigger's entry may be overwritten. That is harmless, as the trigger never fires again.
    oldest: SecondaryMap<TriggerId, RunId>,
    /// The runs behind the oldest, in order. No list is empty, and most triggers have no entry.
    behind: HashMap<TriggerId, VecDeque<RunId>>,
}

impl Series {
    pub(super) fn count(&self, trigger: TriggerId) -> usize {
        let behind = self.behind.get(&trigger).map_or(0, VecDeque::len);
        usize::from(self.oldest.contains_key(trigger)) + behind
    }

    /// Oldest first.
    pub(super) fn runs(&self, trigger: TriggerId) -> Vec<RunId> {
        let behind = self.behind.get(&trigger).into_iter().flatten();
        let runs = self.oldest.get(trigger).into_iter().chain(behind);
        runs.copied().collect()
    }

    pub(super) fn push(&mut self, trigger: TriggerId, run: RunId) {
        match self.oldest.contains_key(trigger) {
            true => self.behind.entry(trigger).or_default().push_back(run),
            false => _ = self.oldest.insert(trigger, run),
        }
    }

    /// Removes `run`, and returns the oldest remaining run.
    pub(super) fn remove(&mut self, trigger: TriggerId, run: RunId) -> Option<RunId> {
        let Some(behind) = self.behind.get_mut(&trigger) else {
            self.oldest.remove(trigger);
            return None;
        };
        let oldest = match behind.binary_search(&run) {
            Ok(index) => behind.remove(index).and(self.oldest.get(trigger).copied()),
            Err(_) => (behind.pop_front()).inspect(|&next| _ = self.oldest.insert(trigger, next)),
        };
        if behind.is_empty() {
            self.behind.remove(&trigger);
        }
        oldest
    }
}
