//! Ends the waits for stored runs that a stopping host leaves behind.
//!
//! No run begins once shutdown has. A request handler that went on waiting for one would keep its
//! server from stopping until the deadline.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep_until, timeout};

use super::error::{Result, SchedulerError};
use super::run::id::RunId;
use super::run::record::Outcome;
use super::run::request::{OutcomeSource, RunHandle};
use super::runner::pool::Runner;

/// Time for the ending of a run that has just returned to be committed.
const GRACE: Duration = Duration::from_secs(1);

/// Has the handle give up once `drained` is set, unless this process is still running its run.
pub(super) fn bound_wait(
    handle: &mut RunHandle,
    runner: &Arc<Runner>,
    drained: &Arc<SetOnce<Instant>>,
) {
    // The memory store gives an outcome to each run that it discards.
    if !handle.id.is_in_memory() {
        handle.source = Arc::new(Bounded {
            source: handle.source.clone(),
            runner: runner.clone(),
            drained: drained.clone(),
        });
    }
}

struct Bounded {
    source: Arc<dyn OutcomeSource>,
    runner: Arc<Runner>,
    drained: Arc<SetOnce<Instant>>,
}

#[async_trait]
impl OutcomeSource for Bounded {
    async fn outcome(&self, run: RunId) -> Result<Outcome> {
        let left_behind = async {
            // All waits count from one moment, or those made in turn would each take the grace.
            let mut over_at = *self.drained.wait().await;
            // A built-in service's run has until that service's turn to stop.
            let mut here = self.runner.admitted(|it| it.ticket.id == run);
            if !here.is_empty() {
                self.runner.wait_for(&mut here).await;
                over_at = Instant::now();
            }
            sleep_until(over_at + GRACE).await;
            timeout(GRACE, self.outcome_so_far(run)).await.ok()?
        };
        tokio::select! {
            biased;
            outcome = self.source.outcome(run) => outcome,
            last_look = left_behind => last_look.ok_or(SchedulerError::ShutDown),
        }
    }

    async fn outcome_so_far(&self, run: RunId) -> Option<Outcome> {
        self.source.outcome_so_far(run).await
    }
}
