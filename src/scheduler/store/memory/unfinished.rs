//! The runs that have not finished, by id.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use foldhash::HashMap;

use super::entry::{Entry, Position};
use crate::scheduler::model::RunId;

/// Only those that wait are kept in order, since there may be millions to page through. A herd's
/// ticks never wait, and ordering them would take a seventh of the time under the store's lock.
#[derive(Default)]
pub(super) struct Unfinished {
    waiting: BTreeMap<RunId, Box<Entry>>,
    running: HashMap<RunId, Box<Entry>>,
}

impl Unfinished {
    pub(super) fn len(&self) -> usize {
        self.waiting.len() + self.running.len()
    }

    pub(super) fn get(&self, id: &RunId) -> Option<&Entry> {
        Some(self.running.get(id).or_else(|| self.waiting.get(id))?)
    }

    pub(super) fn get_mut(&mut self, id: &RunId) -> Option<&mut Entry> {
        Some(
            self.running
                .get_mut(id)
                .or_else(|| self.waiting.get_mut(id))?,
        )
    }

    pub(super) fn insert(&mut self, entry: Box<Entry>) {
        match entry.position {
            Position::Running { .. } => self.running.insert(entry.run.id, entry),
            _ => self.waiting.insert(entry.run.id, entry),
        };
    }

    pub(super) fn remove(&mut self, id: &RunId) -> Option<Box<Entry>> {
        self.running.remove(id).or_else(|| self.waiting.remove(id))
    }

    /// In no order.
    pub(super) fn running(&self) -> impl Iterator<Item = &Entry> {
        self.running.values().map(Box::as_ref)
    }

    /// In order of their ids.
    pub(super) fn waiting(&self, before: Option<RunId>) -> impl DoubleEndedIterator<Item = &Entry> {
        let earlier = (Unbounded, before.map_or(Unbounded, Excluded));
        self.waiting.range(earlier).map(|(_, entry)| &**entry)
    }
}
