//! The singleton and cluster-throttle permits that this node has released, and that the worker has
//! yet to delete.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use super::signals::{Signals, WakeReason};

/// A row of `hostling_hold`.
#[derive(Clone, Debug)]
pub(crate) struct PermitKey {
    pub(crate) gate: String,
    pub(crate) node: i64,
    pub(crate) number: i64,
}

pub(crate) struct Releases {
    keys: Mutex<Vec<PermitKey>>,
    numbers: AtomicI64,
    signals: Arc<Signals>,
}

/// Releases its permit when it is dropped.
pub(crate) struct Guard {
    pub(crate) key: PermitKey,
    releases: Arc<Releases>,
}

impl Releases {
    pub(crate) fn new(signals: &Arc<Signals>) -> Self {
        Self {
            keys: Mutex::default(),
            numbers: AtomicI64::new(0),
            signals: signals.clone(),
        }
    }

    /// Made before the row is, so that a commit whose answer never comes is undone as well.
    pub(crate) fn guard(self: &Arc<Self>, gate: &str, node: i64) -> Guard {
        let key = PermitKey {
            gate: gate.into(),
            node,
            number: self.numbers.fetch_add(1, Ordering::Relaxed),
        };
        let releases = self.clone();
        Guard { key, releases }
    }

    /// Oldest first.
    pub(crate) fn pending(&self) -> Vec<PermitKey> {
        self.keys.lock().clone()
    }

    pub(crate) fn mark_deleted(&self, count: usize) {
        self.keys.lock().drain(..count);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.releases.keys.lock().push(self.key.clone());
        self.releases.signals.raise(WakeReason::Room);
    }
}
