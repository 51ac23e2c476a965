//! This process's right to work as a node.
//!
//! The database grants a lease from when it sees a heartbeat. The node counts from when it sent
//! that heartbeat and stops early, so its work has stopped before another node may take over.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) struct Lease {
    pub(crate) length: Duration,
    term: Mutex<Option<LeaseTerm>>,
}

/// A period during which this process holds the lease without losing it.
#[derive(Clone)]
pub(crate) struct LeaseTerm {
    pub(crate) node: i64,
    /// When the last renewal was answered, and when the current unbroken series of renewals began.
    renewed: (Instant, Instant),
    /// After this time no run starts, and running ones are asked to stop.
    pub(crate) safe_until: Instant,
    pub(crate) lost: CancellationToken,
}

impl Lease {
    pub(crate) fn new(length: Duration) -> Self {
        let term = Mutex::default();
        Self { length, term }
    }

    pub(crate) fn heartbeat(&self) -> Duration {
        self.length / 10
    }

    /// How long running work is given to stop after a term is lost.
    pub(crate) fn notice(&self) -> Duration {
        self.length / 5
    }

    /// The current term, unless it has been lost or has passed `safe_until`.
    pub(crate) fn current(&self) -> Option<LeaseTerm> {
        self.latest().filter(LeaseTerm::is_safe)
    }

    pub(crate) fn is_held_as(&self, node: i64) -> bool {
        let term = self.term.lock();
        (term.as_ref()).is_some_and(|term| term.node == node && term.is_safe())
    }

    pub(crate) fn latest(&self) -> Option<LeaseTerm> {
        self.term.lock().clone()
    }

    /// This process's most recent node id.
    pub(crate) fn node(&self) -> Option<i64> {
        Some(self.term.lock().as_ref()?.node)
    }

    /// Notes that the database accepted a heartbeat sent at `sent`.
    pub(crate) fn renew(&self, node: i64, sent: Instant) {
        let safe_until = sent + self.length - self.notice() - self.heartbeat();
        let now = Instant::now();
        match &mut *self.term.lock() {
            Some(term) if !term.lost.is_cancelled() => {
                let (last, first) = term.renewed;
                let is_unbroken = now < last + 3 * self.heartbeat();
                term.renewed = (now, if is_unbroken { first } else { now });
                term.safe_until = term.safe_until.max(safe_until);
            }
            term => {
                *term = Some(LeaseTerm {
                    node,
                    renewed: (now, now),
                    safe_until,
                    lost: CancellationToken::new(),
                });
            }
        }
    }

    /// Extends the term without a heartbeat. The caller knows that no other node can take over
    /// until `safe_until` and the stop period after it have passed.
    pub(crate) fn extend(&self, safe_until: Instant) {
        if let Some(term) = &mut *self.term.lock() {
            term.safe_until = term.safe_until.max(safe_until);
        }
    }

    /// Whether this node has been renewing for three heartbeats, so other nodes could have renewed too.
    pub(crate) fn is_steady(&self) -> bool {
        let (now, grace) = (Instant::now(), 3 * self.heartbeat());
        let renewed = self.current().map(|term| term.renewed);
        renewed.is_some_and(|(last, first)| first + grace <= now && now < last + grace)
    }

    /// Ends the term, and returns whether there was one that had not already ended.
    pub(crate) fn give_up(&self) -> bool {
        let term = self.latest().filter(|term| !term.lost.is_cancelled());
        term.map(|term| term.lost.cancel()).is_some()
    }
}

impl LeaseTerm {
    fn is_safe(&self) -> bool {
        Instant::now() < self.safe_until && !self.lost.is_cancelled()
    }
}
