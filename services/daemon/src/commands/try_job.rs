//! `hostling try`.

use std::io::{self, Write};

use anyhow::{Context, ensure};
use hostling::config::Config;
use hostling::scheduler::{JobData, RunRequest};
use hostling::{Host, Result};

use crate::jobs::declaration::bare_spec;
use crate::process::janitor::Janitor;
use crate::settings::daemon::Settings;

/// Makes one attempt on a host of its own, whose store is in memory. No signal is handled: Ctrl-C
/// ends this process, and the janitor the command.
pub async fn try_job(name: &str, data: Option<JobData>, config: &Config) -> Result {
    let settings = Settings::read(config)?;
    let job = settings.job(name).with_context(|| {
        format!("there is no job {name:?} in the configuration; `hostling check` shows those that there are")
    })?;
    let spec = bare_spec(job, &Janitor::start()?, |line| {
        // The command goes on if the reader has gone.
        let _ = writeln!(io::stdout(), "{line}");
    });
    let mut host = Host::new();
    let scheduler = host.scheduler();
    scheduler
        .add_job(job.policies.apply_to_attempt(spec))
        .await?;
    host.start().await?;
    let request = RunRequest::new(name).data(data.unwrap_or_default());
    let outcome = scheduler.enqueue(request).await?.outcome().await?;
    host.stop().await?;
    ensure!(outcome.is_success(), "{name} {outcome}");
    Ok(())
}
