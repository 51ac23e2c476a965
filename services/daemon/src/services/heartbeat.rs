//! A sign of life that another program can watch.

use anyhow::Context;
use hostling::{BackgroundService, CancellationToken, Result, async_trait};
use jiff::Timestamp;
use tokio::fs::OpenOptions;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::settings::service::HeartbeatSettings;

/// Appends the time to a file.
pub struct Heartbeat(pub HeartbeatSettings);

impl Heartbeat {
    /// Opens the file each time, so that it can be rotated or deleted.
    async fn beat(&self) -> Result {
        let path = &self.0.file;
        let append = async {
            let mut options = OpenOptions::new();
            let mut file = options.create(true).append(true).open(path).await?;
            let line = format!("{:.3}\n", Timestamp::now());
            file.write_all(line.as_bytes()).await?;
            file.flush().await
        };
        let appended = append.await;
        appended.with_context(|| format!("cannot append to {}", path.display()))
    }
}

#[async_trait]
impl BackgroundService for Heartbeat {
    async fn start(&mut self, _: CancellationToken) -> Result {
        self.beat().await
    }

    async fn execute(&mut self, token: CancellationToken) -> Result {
        let period = self.0.every.get();
        while token.run_until_cancelled(sleep(period)).await.is_some() {
            self.beat().await?;
        }
        Ok(())
    }
}
