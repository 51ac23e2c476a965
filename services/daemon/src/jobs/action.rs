//! What a run does.

use std::process::ExitStatus;
use std::time::Duration;

use hostling::scheduler::JobContext;
use hostling::{Cancelled, Result};
use tokio::time::{Instant, sleep_until};

use crate::process::janitor::Janitor;
use crate::process::running::{Running, TermOrder, require_success};
use crate::settings::command::CommandSettings;
use crate::settings::job::Action;

/// How long before its deadline at shutdown a command gets TERM, or a quarter of its time if less.
const TERM_NOTICE: Duration = Duration::from_secs(3);
/// KILL comes this long before the scheduler drops the run, which leaves time to read the last of
/// the output.
const KILL_NOTICE: Duration = Duration::from_millis(100);

/// Each line of output goes to `show`, and to the run's history.
pub async fn perform(
    action: &Action,
    context: &JobContext,
    janitor: &Janitor,
    show: fn(&str),
) -> Result {
    let on_line = |line: &str| {
        show(line);
        context.write_output(line);
        context.write_output("\n");
    };
    match action {
        Action::Log(message) => {
            on_line(message);
            Ok(())
        }
        Action::Command(command) => run_command(command, context, janitor, on_line).await,
    }
}

async fn run_command(
    settings: &CommandSettings,
    context: &JobContext,
    janitor: &Janitor,
    on_line: impl FnMut(&str),
) -> Result {
    let mut command = settings.to_command();
    command
        .env("JOB_NAME", context.job().as_str())
        .env("JOB_SCHEDULED_AT", context.scheduled_at().to_string())
        .env("JOB_ATTEMPT", context.attempt().to_string())
        .env("JOB_RUN_ID", context.run_id().to_string())
        .env("JOB_DATA", serde_json::to_string(&context.data())?);
    let started = Instant::now();
    let status = supervise(Running::start(command, janitor)?, context, on_line).await?;
    require_success(status)?;
    let took = started.elapsed();
    tracing::info!(took = format_args!("{took:.0?}"), "command succeeded");
    Ok(())
}

/// The command's exit status, or `Cancelled` if it had to be ended.
async fn supervise(
    mut running: Running,
    context: &JobContext,
    mut on_line: impl FnMut(&str),
) -> Result<ExitStatus> {
    let status = tokio::select! {
        biased;
        status = running.wait(&mut on_line) => Some(status),
        () = context.interrupted() => None,
        () = shutdown_nearly_over(context) => None,
    };
    if let Some(status) = status {
        running.release();
        return Ok(status?);
    }
    let deadline = context.deadline().unwrap_or_else(Instant::now);
    let kill_at = deadline.checked_sub(KILL_NOTICE).unwrap_or(deadline);
    let ended = running.end(TermOrder::AllAtOnce, sleep_until(kill_at), &mut on_line);
    if !ended.await {
        // A killed command missed its deadline. Returning now would pass it off as a clean stop,
        // so the scheduler is left to drop the run and report it.
        std::future::pending::<()>().await;
    }
    Err(Cancelled.into())
}

async fn shutdown_nearly_over(context: &JobContext) {
    context.token().cancelled().await;
    let now = Instant::now();
    let deadline = context.deadline().unwrap_or(now);
    sleep_until(deadline - TERM_NOTICE.min((deadline - now) / 4)).await;
}
