//! What attempts do to their job's saved data.

use std::collections::BTreeMap;

use serde_json::Value;

use super::map::JobData;

/// Each key with its new value, or `None` if it is deleted.
#[derive(Clone, Debug, Default)]
#[expect(
    clippy::box_collection,
    reason = "every attempt has one, and few use it"
)]
pub(crate) struct SavedChanges(Option<Box<BTreeMap<String, Option<Value>>>>);

impl SavedChanges {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn set(&mut self, key: String, value: Option<Value>) {
        self.0.get_or_insert_default().insert(key, value);
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn follow_with(&mut self, later: &Self) {
        (later.iter()).for_each(|(key, value)| self.set(key.clone(), value.clone()));
    }

    pub(crate) fn apply_to(&self, saved: &mut JobData) {
        for (key, value) in self.iter() {
            match value {
                Some(value) => saved.insert(key.clone(), value.clone()),
                None => saved.remove(key),
            }
        }
    }

    fn iter(&self) -> impl Iterator<Item = (&String, &Option<Value>)> {
        self.0.iter().flat_map(|changes| changes.iter())
    }
}
