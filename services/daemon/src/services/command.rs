//! A long-running process as a service.

use std::time::Duration;

use anyhow::ensure;
use hostling::{BackgroundService, CancellationToken, Result, async_trait};
use tokio::time::sleep;

use crate::process::janitor::Janitor;
use crate::process::running::{Running, log_line, require_success};
use crate::settings::command::CommandSettings;

pub struct CommandService {
    command: CommandSettings,
    stop_timeout: Duration,
    janitor: Janitor,
    running: Option<Running>,
}

impl CommandService {
    pub fn new(command: CommandSettings, stop_timeout: Duration, janitor: Janitor) -> Self {
        Self {
            command,
            stop_timeout,
            janitor,
            running: None,
        }
    }
}

#[async_trait]
impl BackgroundService for CommandService {
    async fn start(&mut self, _: CancellationToken) -> Result {
        self.running = Some(Running::start(self.command.to_command(), &self.janitor)?);
        Ok(())
    }

    async fn execute(&mut self, token: CancellationToken) -> Result {
        let Some(mut running) = self.running.take() else {
            return Ok(());
        };
        let Some(status) = token.run_until_cancelled(running.wait(&mut log_line)).await else {
            self.running = Some(running);
            return Ok(());
        };
        // Workers that it leaves behind would hold the ports and files that a restart needs.
        running.end(sleep(self.stop_timeout), &mut log_line).await;
        require_success(status?)
    }

    async fn stop(&mut self, time_is_up: CancellationToken) -> Result {
        if let Some(running) = self.running.take() {
            let in_time = running.end(time_is_up.cancelled(), &mut log_line).await;
            ensure!(in_time, "the command outlasted TERM, and was killed");
        }
        Ok(())
    }
}
