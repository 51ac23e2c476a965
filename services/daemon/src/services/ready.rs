//! Waits for a service to pass its `ready` test.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, anyhow};
use hostling::Result;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::process::janitor::Janitor;
use crate::process::running::{Running, require_success};
use crate::settings::command::CommandSettings;
use crate::settings::process::{ReadySettings, ReadyTest};

const PERIOD: Duration = Duration::from_millis(200);

/// `prepare` gives a test's command the service's own variables.
pub async fn wait(
    settings: &ReadySettings,
    prepare: impl Fn(&CommandSettings) -> Command,
    janitor: &Janitor,
) -> Result {
    let mut last_failure = anyhow!("the test has not ended");
    let passed = async {
        loop {
            last_failure = match &settings.test {
                ReadyTest::Tcp(address) => match TcpStream::connect(address).await {
                    Ok(_) => return,
                    Err(error) => anyhow!(error).context(format!("cannot connect to {address}")),
                },
                ReadyTest::Command(command) => match run(prepare(command), janitor).await {
                    Ok(()) => return,
                    Err(error) => error,
                },
            };
            sleep(PERIOD).await;
        }
    };
    let limit = settings.timeout;
    let in_time = timeout(limit, passed).await;
    in_time.map_err(|_| last_failure.context(format!("it was not ready within {limit:?}")))
}

/// Failures are expected, so the output is not logged.
async fn run(command: Command, janitor: &Janitor) -> Result {
    let mut last_line = String::new();
    let mut running = Running::start(command, janitor)?;
    let status = running
        .wait(&mut |line| line.clone_into(&mut last_line))
        .await?;
    require_success(status).with_context(|| format!("the test last printed {last_line:?}"))
}
