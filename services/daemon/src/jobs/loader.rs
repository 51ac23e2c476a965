//! Declares the configured jobs at start-up, and again at each reload.

use std::sync::Arc;

use hostling::retry::Backoff;
use hostling::scheduler::Scheduler;
use hostling::{BackgroundService, CancellationToken, Cancelled, Result, Watched, async_trait};
use tokio::time::sleep;

use super::registry::Registry;
use crate::process::janitor::Janitor;
use crate::settings::daemon::{JOB_LOADER, Settings};

pub struct JobLoader {
    registry: Registry,
    settings: Watched<Settings>,
    at_start: Arc<Settings>,
}

impl JobLoader {
    pub fn new(scheduler: Scheduler, settings: Watched<Settings>, janitor: Janitor) -> Self {
        let at_start = settings.get();
        let has_database = at_start.fixed.store.store.is_durable();
        Self {
            registry: Registry::new(scheduler, janitor, has_database),
            settings,
            at_start,
        }
    }

    async fn follow_reloads(&mut self) {
        loop {
            let settings = self.settings.changed().await;
            if settings.fixed != self.at_start.fixed {
                tracing::warn!(
                    "only [jobs], [throttles] and [scheduler] are reloaded; restart for the rest"
                );
            }
            self.apply_until_accepted().await;
            tracing::info!("jobs are up to date");
        }
    }

    /// The settings have been checked, so a failure is the store's, and may pass.
    async fn apply_until_accepted(&mut self) {
        let mut failures = 0;
        while let Err(error) = self.registry.apply(&self.settings.get()).await {
            failures += 1;
            let retry_in = Backoff::default().delay(failures);
            let error = format!("{error:#}");
            tracing::error!(error, ?retry_in, "cannot apply the reloaded jobs");
            tokio::select! {
                () = sleep(retry_in) => {}
                _ = self.settings.changed() => {}
            }
        }
    }
}

#[async_trait]
impl BackgroundService for JobLoader {
    fn name(&self) -> String {
        JOB_LOADER.to_owned()
    }

    async fn start(&mut self, token: CancellationToken) -> Result {
        let applied = token.run_until_cancelled(self.registry.apply(&self.at_start));
        applied.await.ok_or(Cancelled)?
    }

    async fn execute(&mut self, token: CancellationToken) -> Result {
        token.run_until_cancelled(self.follow_reloads()).await;
        Ok(())
    }
}
