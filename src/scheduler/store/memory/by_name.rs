//! A job's triggers by name. Most jobs have only the default trigger, and allocate no map.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::timetable::TriggerId;
use crate::scheduler::model::DEFAULT_NAME;

#[derive(Default)]
pub(super) struct TriggersByName {
    default: Option<TriggerId>,
    /// Once there is a map, it has the default trigger too.
    #[expect(clippy::box_collection, reason = "a third of the size in each job")]
    named: Option<Box<BTreeMap<Box<str>, TriggerId>>>,
}

impl TriggersByName {
    pub(super) fn get(&self, name: &str) -> Option<TriggerId> {
        match &self.named {
            Some(named) => named.get(name).copied(),
            None => self.default.filter(|_| name == DEFAULT_NAME),
        }
    }

    pub(super) fn insert(&mut self, name: &str, id: TriggerId) {
        if self.named.is_none() && name == DEFAULT_NAME {
            self.default = Some(id);
            return;
        }
        let named = self.named.get_or_insert_default();
        named.extend(self.default.take().map(|id| (DEFAULT_NAME.into(), id)));
        named.insert(name.into(), id);
    }

    pub(super) fn remove(&mut self, name: &str) {
        match &mut self.named {
            Some(named) => _ = named.remove(name),
            None => self.default = None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.named
            .as_ref()
            .map_or(self.default.iter().len(), |named| named.len())
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = TriggerId> {
        self.after("").map(|(_, id)| id)
    }

    /// The triggers whose names sort after `name`, in order.
    pub(super) fn after(&self, name: &str) -> impl Iterator<Item = (&str, TriggerId)> {
        let default = self
            .default
            .filter(|_| name < DEFAULT_NAME)
            .map(|id| (DEFAULT_NAME, id));
        let later = (Bound::Excluded(name), Bound::Unbounded);
        let named = self
            .named
            .as_ref()
            .map(|named| named.range::<str, _>(later));
        default
            .into_iter()
            .chain(named.into_iter().flatten().map(|(name, &id)| (&**name, id)))
    }
}
