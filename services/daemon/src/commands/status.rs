//! `hostling status` and `restart`, which ask each running daemon in turn.

use std::io::{self, Write};

use anyhow::ensure;
use hostling::Result;
use hostling::config::Config;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::control::client::{self, Daemon};
use crate::control::protocol::Request;
use crate::control::status::{DaemonStatus, JobsStatus, RunStatus, ServiceStatus};
use crate::print;

pub async fn restart(service: String, config: &Config, out: &mut impl Write) -> Result {
    let name = print::escape_controls(&service);
    let answers: Vec<()> = ask_all(config, &Request::Restart { service }).await?;
    let daemons = print::counted(answers.len(), "daemon");
    Ok(writeln!(out, "Restarted {name} on {daemons}.")?)
}

pub async fn status(json: bool, config: &Config, out: &mut impl Write) -> Result {
    let daemons: Vec<DaemonStatus> = ask_all(config, &Request::Status).await?;
    if json {
        return Ok(print::json(&json!({ "daemons": daemons }), out)?);
    }
    for daemon in &daemons {
        writeln!(out, "Daemon {} is {}.", daemon.pid, daemon.state)?;
        if let Some(error) = &daemon.store_error {
            writeln!(out, "Its store is away: {}", print::escape_controls(error))?;
        }
        let headings = [
            "SERVICE",
            "STATE",
            "PID",
            "STARTED",
            "RESTARTS",
            "LAST ERROR",
        ];
        section(headings, daemon.services.iter().map(service_row), out)?;
        writeln!(out)?;
    }
    let jobs = daemons.iter().find_map(|daemon| daemon.jobs.as_ref());
    Ok(jobs.map_or(Ok(()), |jobs| print_jobs(jobs, out))?)
}

async fn ask_all<T: DeserializeOwned>(config: &Config, request: &Request) -> Result<Vec<T>> {
    let mut answers = Vec::new();
    for socket in client::sockets(config)? {
        if let Some(daemon) = Daemon::connect(&socket).await {
            answers.push(daemon.ask(request).await??);
        }
    }
    ensure!(
        !answers.is_empty(),
        "no daemon is running here with this configuration"
    );
    Ok(answers)
}

fn service_row(service: &ServiceStatus) -> [String; 6] {
    let or_dash = |text: Option<String>| text.unwrap_or("-".to_owned());
    [
        service.name.clone(),
        service.state.to_string(),
        or_dash(service.pid.map(|pid| pid.to_string())),
        or_dash(service.started_at.map(|at| print::time(at, None))),
        service.restarts.to_string(),
        or_dash(service.last_error.clone()),
    ]
}

fn print_jobs(jobs: &JobsStatus, out: &mut impl Write) -> io::Result<()> {
    let (running, waiting, failed) = (jobs.running_runs, jobs.waiting_runs, jobs.failed_runs);
    writeln!(
        out,
        "Runs: {running} running, {waiting} waiting, {failed} failed."
    )?;
    if jobs.paused {
        writeln!(out, "Everything is paused.")?;
    }
    if !jobs.nodes.is_empty() {
        writeln!(
            out,
            "Nodes: {}",
            print::escape_controls(&jobs.nodes.join(", "))
        )?;
    }
    let row = |it: &RunStatus| {
        let (started, node) = (print::time(it.started_at, None), it.node.as_deref());
        [&it.job, &it.run, &started, node.unwrap_or("-")].map(str::to_owned)
    };
    section(
        ["RUNNING", "RUN", "STARTED", "OTHER NODE"],
        jobs.running.iter().map(row),
        out,
    )?;
    let due = (jobs.due.iter()).map(|it| [it.job.clone(), print::time(it.next_run, None)]);
    section(["DUE", "AT"], due, out)
}

/// A table after a blank line, or nothing if it has no rows.
fn section<const N: usize>(
    headings: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
    out: &mut impl Write,
) -> io::Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    writeln!(out)?;
    print::table(headings, rows, out)
}
