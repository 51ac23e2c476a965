//! The unfinished runs of each trigger whose runs go one at a time.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::scheduler::model::RunId;

/// The oldest run of each series, and those behind it. Most have none, and allocate nothing.
#[derive(Default)]
pub(super) struct Series(HashMap<u64, (RunId, VecDeque<RunId>)>);

impl Series {
    pub(super) fn count(&self, series: u64) -> usize {
        self.0.get(&series).map_or(0, |(_, rest)| 1 + rest.len())
    }

    /// Oldest first.
    pub(super) fn runs(&self, series: u64) -> Vec<RunId> {
        let runs = self.0.get(&series).into_iter();
        let runs = runs.flat_map(|(oldest, rest)| std::iter::once(oldest).chain(rest));
        runs.copied().collect()
    }

    pub(super) fn push(&mut self, series: u64, run: RunId) {
        let runs = self.0.entry(series);
        (runs.and_modify(|(_, rest)| rest.push_back(run))).or_insert((run, VecDeque::new()));
    }

    /// Gives the oldest run that is left.
    pub(super) fn remove(&mut self, series: u64, run: RunId) -> Option<RunId> {
        let Entry::Occupied(mut runs) = self.0.entry(series) else {
            return None;
        };
        let (oldest, rest) = runs.get_mut();
        if *oldest != run {
            rest.retain(|&other| other != run);
        } else if let Some(next) = rest.pop_front() {
            *oldest = next;
        } else {
            runs.remove();
            return None;
        }
        Some(*oldest)
    }
}
