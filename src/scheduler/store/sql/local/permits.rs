//! How many permits this node holds for each singleton and cluster-wide throttle.
//!
//! The database is sent the counts, not increments, so writing a count twice does no harm.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::signals::{Signals, WakeReason};

/// A gate's name, and the node id that this process had when it got the permits.
pub(crate) type Holder = (String, i64);

#[derive(Default)]
struct PermitCount {
    held: usize,
    /// How many permits have been released that the database may still count as held.
    unwritten: usize,
}

pub(crate) struct Permits {
    counts: Mutex<BTreeMap<Holder, PermitCount>>,
    signals: Arc<Signals>,
}

/// Releases its permit when it is dropped.
pub(crate) struct PermitGuard {
    holder: Holder,
    permits: Arc<Permits>,
}

impl Permits {
    pub(crate) fn new(signals: &Arc<Signals>) -> Self {
        Self {
            counts: Mutex::default(),
            signals: signals.clone(),
        }
    }

    /// Called under the gate's lock, before the commit, so the permit is released even if no reply comes.
    pub(crate) fn guard(self: &Arc<Self>, holder: &Holder) -> PermitGuard {
        self.counts.lock().entry(holder.clone()).or_default().held += 1;
        PermitGuard {
            holder: holder.clone(),
            permits: self.clone(),
        }
    }

    pub(crate) fn held(&self, holder: &Holder) -> usize {
        self.counts.lock().get(holder).map_or(0, |count| count.held)
    }

    /// The holders with releases that are not written yet, and how many each has.
    pub(crate) fn unwritten(&self) -> Vec<(Holder, usize)> {
        let counts = self.counts.lock();
        let stale = counts.iter().filter(|(_, count)| count.unwritten > 0);
        Vec::from_iter(stale.map(|(holder, count)| (holder.clone(), count.unwritten)))
    }

    pub(crate) fn mark_written(&self, holder: Holder, released: usize) {
        let mut counts = self.counts.lock();
        (counts.entry(holder)).and_modify(|count| count.unwritten -= released);
        counts.retain(|_, count| count.held + count.unwritten > 0);
    }
}

impl Drop for PermitGuard {
    fn drop(&mut self) {
        if let Some(count) = self.permits.counts.lock().get_mut(&self.holder) {
            (count.held, count.unwritten) = (count.held - 1, count.unwritten + 1);
        }
        self.permits.signals.raise(WakeReason::Room);
    }
}
