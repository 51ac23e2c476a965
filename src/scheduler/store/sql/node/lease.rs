//! This process's right to work as a node.
//!
//! The database grants a lease from when it sees a heartbeat. The node counts from when it sent
//! that heartbeat and stops early, so it has let go before anyone else may take over.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) struct Lease {
    pub(crate) length: Duration,
    tenure: Mutex<Option<Tenure>>,
}

/// An unbroken time as a node.
#[derive(Clone)]
pub(crate) struct Tenure {
    pub(crate) node: i64,
    pub(super) began: Instant,
    /// From then on nothing starts, and what is going is asked to stop.
    pub(super) safe_until: Instant,
    pub(crate) lost: CancellationToken,
}

impl Lease {
    pub(crate) fn new(length: Duration) -> Self {
        let tenure = Mutex::default();
        Self { length, tenure }
    }

    pub(super) fn heartbeat(&self) -> Duration {
        self.length / 10
    }

    /// How long work has to stop after a tenure is lost.
    pub(crate) fn notice(&self) -> Duration {
        self.length / 5
    }

    /// The tenure, if it is safe to work under.
    pub(crate) fn current(&self) -> Option<Tenure> {
        self.latest().filter(Tenure::is_safe)
    }

    pub(crate) fn is_held_as(&self, node: i64) -> bool {
        let tenure = self.tenure.lock();
        (tenure.as_ref()).is_some_and(|tenure| tenure.node == node && tenure.is_safe())
    }

    pub(super) fn latest(&self) -> Option<Tenure> {
        self.tenure.lock().clone()
    }

    /// The id that this process last had.
    pub(crate) fn node(&self) -> Option<i64> {
        Some(self.tenure.lock().as_ref()?.node)
    }

    /// Notes that the database accepted a heartbeat sent at `sent`.
    pub(super) fn renew(&self, node: i64, sent: Instant) {
        let safe_until = sent + self.length - self.notice() - self.heartbeat();
        match &mut *self.tenure.lock() {
            Some(tenure) if !tenure.lost.is_cancelled() => tenure.safe_until = safe_until,
            tenure => {
                *tenure = Some(Tenure {
                    node,
                    began: Instant::now(),
                    safe_until,
                    lost: CancellationToken::new(),
                });
            }
        }
    }

    /// Ends the tenure, and says whether there was one.
    pub(crate) fn give_up(&self) -> bool {
        let tenure = self.latest().filter(|tenure| !tenure.lost.is_cancelled());
        tenure.map(|tenure| tenure.lost.cancel()).is_some()
    }
}

impl Tenure {
    fn is_safe(&self) -> bool {
        Instant::now() < self.safe_until && !self.lost.is_cancelled()
    }
}
