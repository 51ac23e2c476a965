//! Jobs and triggers that this process cannot read, or lacks a throttle for. They are left as they
//! are, for another node.

use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

const RETRY: Duration = Duration::from_secs(60);

/// When each job or trigger was set aside.
pub(super) struct SetAside<K>(HashMap<K, Instant>);

impl<K> Default for SetAside<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash> SetAside<K> {
    pub(super) fn has(&self, id: K) -> bool {
        self.0.contains_key(&id)
    }

    pub(super) fn note(&mut self, id: K, job: &str, trigger: Option<&str>, error: &str) {
        if self.0.insert(id, Instant::now()).is_none() {
            tracing::error!(
                job,
                trigger,
                error,
                "cannot run this here; leaving it for another node"
            );
        }
    }

    /// Forgets the entries older than `RETRY`, so that they are tried again.
    pub(super) fn age(&mut self) {
        self.0.retain(|_, since| since.elapsed() < RETRY);
    }
}
