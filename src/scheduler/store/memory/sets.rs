//! Named sets whose members expire.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::clock::wall::later;

/// When each member of each set expires.
#[derive(Default)]
pub(super) struct Sets(Mutex<BTreeMap<(String, String), Timestamp>>);

impl Sets {
    pub(super) fn add(&self, set: &str, member: &str, lifetime: Duration, now: Timestamp) {
        let mut all = self.0.lock();
        all.retain(|_, expiry| *expiry > now);
        all.insert((set.into(), member.into()), later(now, lifetime));
    }

    pub(super) fn add_new(
        &self,
        set: &str,
        member: &str,
        lifetime: Duration,
        now: Timestamp,
    ) -> bool {
        let mut all = self.0.lock();
        all.retain(|_, expiry| *expiry > now);
        let before = all.len();
        (all.entry((set.into(), member.into()))).or_insert(later(now, lifetime));
        all.len() > before
    }

    pub(super) fn remove(&self, set: &str, member: &str, now: Timestamp) -> bool {
        let expiry = self.0.lock().remove(&(set.into(), member.into()));
        expiry.is_some_and(|expiry| expiry > now)
    }

    pub(super) fn members(&self, set: &str, now: Timestamp) -> Vec<String> {
        let all = self.0.lock();
        let live = (all.iter()).filter(|&((name, _), &expiry)| name == set && expiry > now);
        live.map(|((_, member), _)| member.clone()).collect()
    }
}
