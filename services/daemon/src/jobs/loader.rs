//! Declares the configured jobs at start-up, and again at each reload.

use std::sync::Arc;

use hostling::retry::Backoff;
use hostling::{
    BackgroundService, CancellationToken, Cancelled, HostContext, Lifetime, Result, Watched,
    async_trait,
};
use tokio::time::sleep;

use super::registry::Registry;
use crate::process::janitor::Janitor;
use crate::settings::daemon::{JOB_LOADER, Settings};

pub struct JobLoader {
    registry: Registry,
    settings: Watched<Settings>,
    at_start: Arc<Settings>,
    lifetime: Lifetime,
}

impl JobLoader {
    pub fn new(host: &HostContext, settings: Watched<Settings>, janitor: Janitor) -> Self {
        let at_start = settings.get();
        let has_database = at_start.store.store.is_durable();
        Self {
            registry: Registry::new(host.scheduler(), janitor, has_database),
            settings,
            at_start,
            lifetime: host.lifetime(),
        }
    }

    async fn follow_reloads(&mut self) {
        if !self.lifetime.started().await {
            return;
        }
        if self.registry.arm().await.is_err() {
            self.apply_until_accepted().await;
        }
        loop {
            let sections = self
                .settings
                .changed()
                .await
                .needing_restart(&self.at_start);
            if !sections.is_empty() {
                let sections = sections.join(", ");
                tracing::warn!(
                    sections,
                    "not every change was applied; restart for the rest"
                );
            }
            self.apply_until_accepted().await;
            tracing::info!("jobs are up to date");
        }
    }

    async fn apply(&mut self) -> Result {
        self.registry.apply(&self.settings.get()).await?;
        self.registry.arm().await
    }

    /// The settings have been checked, so a failure is the store's, and may pass.
    async fn apply_until_accepted(&mut self) {
        let mut failures = 0;
        while let Err(error) = self.apply().await {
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
        let settings = self.settings.get();
        let applied = token.run_until_cancelled(self.registry.apply(&settings));
        applied.await.ok_or(Cancelled)?
    }

    async fn execute(&mut self, token: CancellationToken) -> Result {
        token.run_until_cancelled(self.follow_reloads()).await;
        Ok(())
    }
}
