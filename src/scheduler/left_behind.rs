//! Ends the waits for stored runs that a stopping host leaves behind.
//!
//! No run begins once shutdown has. A request handler that went on waiting for one would keep its
//! server from stopping until the deadline.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::error::{Result, SchedulerError};
use super::run::id::RunId;
use super::run::record::Outcome;
use super::run::request::{OutcomeSource, RunHandle};
use super::runner::pool::Runner;

/// Time for the ending of a run that has just returned to be committed.
const GRACE: Duration = Duration::from_secs(1);

/// Has the handle give up once `drained` has fired, unless this process is still running its run.
pub(super) fn bound_wait(
    handle: &mut RunHandle,
    runner: &Arc<Runner>,
    drained: &CancellationToken,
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
    drained: CancellationToken,
}

#[async_trait]
impl OutcomeSource for Bounded {
    async fn outcome(&self, run: RunId) -> Result<Outcome> {
        let left_behind = async {
            self.drained.cancelled().await;
            // A built-in service's run has until that service's turn to stop.
            let mut here = self.runner.admitted(|it| it.ticket.id == run);
            self.runner.wait_for(&mut here).await;
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            biased;
            outcome = self.source.outcome(run) => outcome,
            () = left_behind => Err(SchedulerError::ShutDown),
        }
    }
}
