//! What a daemon says of itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hostling::scheduler::{Query, Scheduler, SchedulerError};
use hostling::{HostContext, ServiceState};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::services::state::ProcessState;

const STORE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RUNNING: usize = 20;
const MAX_DUE: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct DaemonStatus {
    pub pid: u32,
    pub state: String,
    pub services: Vec<ServiceStatus>,
    /// `None` if the store did not answer.
    pub jobs: Option<JobsStatus>,
    pub store_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ServiceStatus {
    pub name: String,
    pub state: ServiceState,
    pub pid: Option<i32>,
    pub started_at: Option<Timestamp>,
    pub restarts: u64,
    pub last_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct JobsStatus {
    pub paused: bool,
    pub running_runs: u64,
    pub waiting_runs: u64,
    pub failed_runs: u64,
    pub running: Vec<RunStatus>,
    pub due: Vec<DueJob>,
    /// The live processes on the database, on any machine.
    pub nodes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RunStatus {
    pub run: String,
    pub job: String,
    pub started_at: Timestamp,
    pub node: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct DueJob {
    pub job: String,
    pub next_run: Timestamp,
}

pub async fn gather(host: &HostContext, states: &[Arc<ProcessState>]) -> DaemonStatus {
    let jobs = match tokio::time::timeout(STORE_TIMEOUT, jobs(&host.scheduler())).await {
        Ok(jobs) => jobs.map_err(|error| format!("{:#}", anyhow::Error::new(error))),
        Err(_) => Err(format!("the store did not answer within {STORE_TIMEOUT:?}")),
    };
    let lifetime = host.lifetime();
    let state = match (lifetime.is_started(), lifetime.is_stopping()) {
        (_, true) => "stopping",
        (true, false) => "running",
        (false, false) => "starting",
    };
    let snapshots = host.health().services().into_iter();
    let states: HashMap<_, _> = states.iter().map(|state| (&state.name, state)).collect();
    let services = snapshots.filter_map(|it| {
        Some(ServiceStatus {
            pid: states.get(&it.name)?.pid(),
            name: it.name,
            state: it.state,
            started_at: it.started_at,
            restarts: it.restarts,
            last_error: it.last_error,
        })
    });
    DaemonStatus {
        pid: std::process::id(),
        state: state.to_owned(),
        services: services.collect(),
        store_error: jobs.as_ref().err().cloned(),
        jobs: jobs.ok(),
    }
}

async fn jobs(scheduler: &Scheduler) -> Result<JobsStatus, SchedulerError> {
    let overview = scheduler.overview().await?;
    let running = scheduler
        .running_runs(Query::all().limit(MAX_RUNNING))
        .await?;
    let running = running.into_iter().map(|run| RunStatus {
        run: run.id.to_string(),
        job: run.job.to_string(),
        started_at: run.started_at,
        node: run.node,
    });
    let jobs = scheduler.jobs(Query::all()).await?;
    let mut due = Vec::from_iter(jobs.iter().filter(|job| !job.orphaned).filter_map(|job| {
        Some(DueJob {
            job: job.key.to_string(),
            next_run: job.next_run()?,
        })
    }));
    due.sort_by_key(|job| job.next_run);
    due.truncate(MAX_DUE);
    Ok(JobsStatus {
        paused: overview.paused,
        running_runs: overview.running,
        waiting_runs: overview.waiting,
        failed_runs: overview.failed_runs,
        running: running.collect(),
        due,
        nodes: overview.nodes.into_iter().map(|node| node.name).collect(),
    })
}
