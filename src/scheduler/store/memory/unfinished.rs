//! The unfinished runs, by id.
//!
//! Ids are assigned in order and most runs end soon, so the newest runs are indexed by offset in a deque.
//! Only runs that outlast many later runs move to a tree.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Index;

use super::entry::Entry;
use crate::scheduler::model::RunId;

const MAX_RECENT: usize = 4096;

#[derive(Default)]
pub(super) struct UnfinishedRuns {
    /// The runs whose numbers are below `first`.
    older: BTreeMap<RunId, Box<Entry>>,
    /// One element for each run number from `first` on.
    recent: VecDeque<Option<Box<Entry>>>,
    first: u64,
    len: usize,
}

impl UnfinishedRuns {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    fn offset(&self, id: RunId) -> Option<usize> {
        let offset = id.number().checked_sub(self.first)?;
        (id.is_in_memory()).then(|| offset.try_into().unwrap_or(usize::MAX))
    }

    pub(super) fn get(&self, id: RunId) -> Option<&Entry> {
        match self.offset(id) {
            Some(offset) => self.recent.get(offset)?.as_deref(),
            None => self.older.get(&id).map(Box::as_ref),
        }
    }

    pub(super) fn get_mut(&mut self, id: RunId) -> Option<&mut Entry> {
        match self.offset(id) {
            Some(offset) => self.recent.get_mut(offset)?.as_deref_mut(),
            None => self.older.get_mut(&id).map(Box::as_mut),
        }
    }

    pub(super) fn remove(&mut self, id: RunId) -> Option<Box<Entry>> {
        let entry = match self.offset(id) {
            Some(offset) => self.recent.get_mut(offset)?.take(),
            None => self.older.remove(&id),
        };
        entry.inspect(|_| self.len -= 1)
    }

    /// The run must not be here already.
    pub(super) fn insert(&mut self, entry: Box<Entry>) {
        let id = entry.run.id;
        let first = (id.number() + 1).saturating_sub(MAX_RECENT as u64);
        while self.first < first {
            match self.recent.pop_front() {
                Some(Some(entry)) => _ = self.older.insert(entry.run.id, entry),
                Some(None) => {}
                None => self.first = first - 1,
            }
            self.first += 1;
        }
        self.len += 1;
        let Some(offset) = self.offset(id) else {
            self.older.insert(id, entry);
            return;
        };
        while self.recent.len() <= offset {
            self.recent.push_back(None);
        }
        self.recent[offset] = Some(entry);
    }

    /// The runs with ids below `before`, lowest first.
    pub(super) fn below(&self, before: Option<RunId>) -> impl DoubleEndedIterator<Item = &Entry> {
        let before = before.unwrap_or(RunId::in_memory(u64::MAX));
        let recent = self.offset(before).unwrap_or(0).min(self.recent.len());
        let older = self.older.range(..before).map(|(_, entry)| entry);
        (older.chain(self.recent.range(..recent).flatten())).map(Box::as_ref)
    }
}

impl Index<RunId> for UnfinishedRuns {
    type Output = Entry;

    fn index(&self, id: RunId) -> &Entry {
        self.get(id).expect("the run is unfinished")
    }
}
