//! A long-running process as a service.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use hostling::cluster::FencingToken;
use hostling::{BackgroundService, CancellationToken, HostContext, Lifetime, Result, async_trait};
use tokio::time::sleep;

use super::readiness::ExitFlag;
use crate::process::janitor::Janitor;
use crate::process::running::{Running, TermOrder, require_success};
use crate::settings::command::CommandSettings;

/// Takes each line of the command's output.
pub type OnLine = Arc<dyn Fn(&str) + Send + Sync>;

pub struct CommandService {
    command: CommandSettings,
    /// The term, if it is a singleton.
    fence: Option<FencingToken>,
    stop_timeout: Duration,
    exited: ExitFlag,
    janitor: Janitor,
    on_line: OnLine,
    lifetime: Option<Lifetime>,
    running: Option<Running>,
}

impl CommandService {
    pub fn new(
        command: &CommandSettings,
        fence: Option<FencingToken>,
        stop_timeout: Duration,
        exited: ExitFlag,
        janitor: Janitor,
        on_line: OnLine,
    ) -> Self {
        Self {
            command: command.clone(),
            fence,
            stop_timeout,
            exited,
            janitor,
            on_line,
            lifetime: None,
            running: None,
        }
    }
}

#[async_trait]
impl BackgroundService for CommandService {
    fn attach(&mut self, context: &HostContext) {
        self.lifetime = Some(context.lifetime());
    }

    async fn start(&mut self, _: CancellationToken) -> Result {
        let mut command = self.command.to_command();
        if let Some(fence) = self.fence {
            command.env("FENCING_TOKEN", fence.to_string());
        }
        self.running = Some(Running::start(command, &self.janitor)?);
        Ok(())
    }

    async fn execute(&mut self, token: CancellationToken) -> Result {
        let Some(mut running) = self.running.take() else {
            return Ok(());
        };
        let Some(status) = token
            .run_until_cancelled(running.wait(&mut &*self.on_line))
            .await
        else {
            self.running = Some(running);
            return Ok(());
        };
        let status = status?;
        let _exited = self.exited.raise(status.success());
        if !running.is_all_gone().await {
            tracing::warn!(%status, "the command has exited; stopping the processes that it left");
        }
        // They would hold the ports and files that a restart needs.
        end(running, sleep(self.stop_timeout), &self.on_line).await;
        require_success(status)
    }

    async fn stop(&mut self, time_is_up: CancellationToken) -> Result {
        let Some(running) = self.running.take() else {
            return Ok(());
        };
        // A singleton's token does not follow `stop_timeout`.
        let time_is_up = time_is_up.run_until_cancelled(sleep(self.stop_timeout));
        let in_time = end(running, time_is_up, &self.on_line).await;
        // A singleton that has lost its lease gets only moments, which is no fault of the command.
        let is_shutdown = self.lifetime.as_ref().is_some_and(Lifetime::is_stopping);
        ensure!(
            in_time || !is_shutdown,
            "the command outlasted TERM, and was killed"
        );
        Ok(())
    }
}

async fn end(running: Running, time_is_up: impl Future, on_line: &OnLine) -> bool {
    (running.end(TermOrder::ParentsFirst, time_is_up, &mut &**on_line)).await
}
