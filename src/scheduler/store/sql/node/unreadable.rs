//! Rows that this process cannot make sense of. They are left as they are, for a node that can.

use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

const RETRY: Duration = Duration::from_secs(60);

/// When each job or trigger was found unreadable.
pub(super) struct Unreadable<K>(HashMap<K, Instant>);

impl<K> Default for Unreadable<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash> Unreadable<K> {
    pub(super) fn has(&self, id: K) -> bool {
        self.0.contains_key(&id)
    }

    pub(super) fn note(&mut self, id: K, job: &str, trigger: Option<&str>, error: &str) {
        if self.0.insert(id, Instant::now()).is_none() {
            tracing::error!(
                job,
                trigger,
                error,
                "cannot read this from the store, so it does not run here"
            );
        }
    }

    /// Lets them be tried again in time.
    pub(super) fn age(&mut self) {
        self.0.retain(|_, since| since.elapsed() < RETRY);
    }
}
