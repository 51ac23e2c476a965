//! Judging dependencies, and applying the requests that users' transactions have deferred.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::full_scans::FullScans;
use crate::scheduler::model::Result;
use crate::scheduler::store::db::pool::Pool;
use crate::scheduler::store::sql::calls::{dependents, enqueue};
use crate::scheduler::store::sql::local::shared::SharedStore;

#[derive(Default)]
pub(super) struct FollowUps {
    /// The earliest `marked_at` of a dependency or request that this node knows of and has not handled.
    since: Option<Timestamp>,
    pub(super) full_scans: FullScans,
}

impl FollowUps {
    pub(super) fn hear(&mut self, marked_at: Option<Timestamp>) {
        self.since = self.since.into_iter().chain(marked_at).min();
    }

    /// Handles a batch of requests and a batch of dependencies, and returns whether there may be more.
    pub(super) async fn run(&mut self, shared: &SharedStore, pool: &Arc<Pool>) -> Result<bool> {
        let (began, is_full) = (Instant::now(), self.full_scans.is_due());
        let Some(since) = is_full.then_some(Timestamp::MIN).or(self.since) else {
            return Ok(false);
        };
        let (dependency, mut request) = dependents::find_follow_ups(pool, since).await?;
        if is_full {
            self.full_scans.note(began, true);
        }
        if let Some(since) = request
            && !enqueue::apply_deferred(shared, pool, since).await?
        {
            request = None;
        }
        self.since = match dependency {
            Some(since) => dependents::judge(shared, pool, since).await?,
            None => None,
        };
        self.hear(request);
        Ok(self.since.is_some())
    }
}
