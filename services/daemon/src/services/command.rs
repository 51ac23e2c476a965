//! A command as a service: one that keeps running, or a step that has to succeed.

use std::process::{Command, ExitStatus};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use hostling::{
    BackgroundService, CancellationToken, Cancelled, HostContext, ReadySignal, Result, async_trait,
};
use hostling_dashboard::ServiceOutput;
use tokio::time::sleep;

use super::ready;
use super::state::{ProcessGuard, ProcessState};
use crate::process::janitor::Janitor;
use crate::process::output::log_line;
use crate::process::running::{Running, TermOrder, require_success};
use crate::settings::command::CommandSettings;
use crate::settings::process::ProcessSettings;
use crate::settings::service::Mode;

/// What one start of a service needs.
pub struct Launch {
    pub settings: ProcessSettings,
    /// `INSTANCE` or `FENCING_TOKEN`.
    pub variable: Option<(&'static str, u64)>,
    pub state: Arc<ProcessState>,
    pub ready: ReadySignal,
    pub janitor: Janitor,
    pub output: ServiceOutput,
}

pub struct CommandService {
    launch: Launch,
    host: Option<HostContext>,
    process: Option<Process>,
}

struct Process {
    running: Running,
    _guard: ProcessGuard,
}

impl CommandService {
    pub fn new(launch: Launch) -> Self {
        Self {
            launch,
            host: None,
            process: None,
        }
    }

    /// Follows the process until it has ended, or else leaves it for `stop` when `token` fires.
    async fn follow(&mut self, token: &CancellationToken) -> Result {
        let (Some(mut process), launch) = (self.process.take(), &self.launch) else {
            return Ok(());
        };
        let Some(exit) = token.run_until_cancelled(launch.watch(&mut process)).await else {
            self.process = Some(process);
            return Ok(());
        };
        let result = exit.and_then(require_success);
        if let Some(host) = &self.host {
            launch.state.exited(result.is_ok(), &host.health());
        }
        if !process.running.is_all_gone().await {
            tracing::warn!("the service has ended; stopping the processes that it left");
        }
        // They would hold the ports and files that a restart needs.
        launch.clean_up(process).await;
        result
    }
}

impl Launch {
    fn command(&self, settings: &CommandSettings) -> Command {
        let mut command = settings.to_command();
        command.envs(self.variable.map(|(name, value)| (name, value.to_string())));
        command
    }

    fn on_line(&self) -> impl FnMut(&str) {
        |line| {
            log_line(line);
            self.output.write_line(&self.state.name, line);
        }
    }

    /// Waits for the exit, and meanwhile tells the host when the process is ready.
    async fn watch(&self, process: &mut Process) -> Result<ExitStatus> {
        let mut on_line = self.on_line();
        if let Some(settings) = &self.settings.ready {
            tokio::select! {
                biased;
                status = process.running.wait(&mut on_line) => {
                    require_success(status?).context("it ended before it was ready")?;
                    return Err(anyhow!("it ended before it was ready, with code 0"));
                }
                passed = ready::wait(settings, |it| self.command(it), &self.janitor) => passed?,
            }
        }
        self.ready.ready();
        Ok(process.running.wait(&mut on_line).await?)
    }

    /// Sends the stop signal, and KILL when `time_is_up`.
    async fn end(&self, process: Process, time_is_up: impl Future) {
        let order = TermOrder::ParentsFirst(self.settings.stop_signal);
        (process.running.end(order, time_is_up, &mut self.on_line())).await;
    }

    /// Ends processes outside `stop`, where no token of the host's follows the stop timeout.
    async fn clean_up(&self, process: Process) {
        let timeout = self.state.supervision.stop_timeout;
        self.end(process, sleep(timeout)).await;
    }
}

#[async_trait]
impl BackgroundService for CommandService {
    fn attach(&mut self, context: &HostContext) {
        self.host = Some(context.clone());
    }

    async fn start(&mut self, token: CancellationToken) -> Result {
        let launch = &self.launch;
        let running = Running::start(launch.command(&launch.settings.command), &launch.janitor)?;
        self.process = Some(Process {
            _guard: launch.state.started(running.pid(), token.clone()),
            running,
        });
        if launch.state.supervision.mode == Mode::Once {
            self.follow(&token).await?;
            if let Some(unfinished) = self.process.take() {
                self.launch.clean_up(unfinished).await;
                return Err(Cancelled.into());
            }
        }
        Ok(())
    }

    async fn execute(&mut self, token: CancellationToken) -> Result {
        self.follow(&token).await
    }

    async fn stop(&mut self, time_is_up: CancellationToken) -> Result {
        // The host reports a stop that takes too long.
        if let Some(process) = self.process.take() {
            self.launch.end(process, time_is_up.cancelled()).await;
        }
        Ok(())
    }
}
