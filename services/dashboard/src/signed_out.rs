//! The sessions that have been signed out, whose cookies would otherwise hold until they expire.

use std::collections::HashMap;
use std::time::Duration;

use hostling::cluster::ExpiringSet;
use hostling::scheduler::Scheduler;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::problem::{Result, in_time};

pub(crate) const SESSION_LIFETIME: Duration = Duration::from_hours(12);
/// An operator needs the page most when the store is away, so a request waits no longer for it.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct SignedOut {
    shared: ExpiringSet,
    /// Those that this node has heard of, and when. It goes by these while the store is away.
    known: Mutex<HashMap<String, Instant>>,
}

impl SignedOut {
    pub(crate) fn new(scheduler: &Scheduler) -> Self {
        Self {
            shared: ExpiringSet::new(scheduler, "dashboard/signed-out"),
            known: Mutex::default(),
        }
    }

    /// After an error, only this node refuses the session.
    pub(crate) async fn add(&self, session: &str) -> Result<()> {
        self.remember([session.into()]);
        in_time(self.shared.insert(session, SESSION_LIFETIME)).await
    }

    pub(crate) async fn has(&self, session: &str) -> bool {
        if let Ok(Ok(sessions)) = timeout(LOOK_UP_TIMEOUT, self.shared.members()).await {
            self.remember(sessions);
        }
        self.known.lock().contains_key(session)
    }

    fn remember(&self, sessions: impl IntoIterator<Item = String>) {
        let (mut known, now) = (self.known.lock(), Instant::now());
        known.retain(|_, heard_at| now - *heard_at < SESSION_LIFETIME);
        known.extend(sessions.into_iter().map(|session| (session, now)));
    }
}
