//! Answers a scrape.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use hostling::scheduler::{JobInfo, Overview, Query, Scheduler, SchedulerError};
use hostling::throttle::Throttle;
use hostling::{ServiceSnapshot, ServiceState};
use jiff::Timestamp;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::labels::{MAX_NAMES, bounded};
use super::runs::RunMetrics;
use crate::problem::in_time;
use crate::site::SiteState;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// How many jobs get gauges. It is far above [`MAX_NAMES`], because a job that is left out cannot
/// be watched through `(other)`, and each costs only two series.
const MAX_WATCHED_JOBS: usize = 10_000;

type ByName<M> = Family<[(&'static str, String); 1], M>;

/// A store that is away costs only its own gauges: that is when the rest are needed most.
pub(crate) async fn scrape(State(site): SiteState, runs: Arc<RunMetrics>) -> impl IntoResponse {
    let overview = in_time(ask_store(&site.scheduler, &runs)).await;
    let mut registry = Registry::with_prefix("hostling");
    let store_up = ConstGauge::new(i64::from(overview.is_ok()));
    registry.register("store_up", "Whether the job store answered", store_up);
    if let Ok((overview, jobs)) = overview {
        register_overview(&mut registry, &overview);
        register_jobs(&mut registry, &jobs, site.context.clock().now());
    }
    runs.register(&mut registry);
    register_services(&mut registry, &site.context.health().services());
    register_throttles(&mut registry, &site.scheduler.throttles());

    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a string cannot fail");
    ([(CONTENT_TYPE, OPEN_METRICS)], text)
}

async fn ask_store(
    scheduler: &Scheduler,
    runs: &RunMetrics,
) -> Result<(Overview, Vec<JobInfo>), SchedulerError> {
    let overview = scheduler.overview().await?;
    let jobs = scheduler.jobs(Query::all().limit(MAX_WATCHED_JOBS)).await?;
    if overview.jobs <= MAX_NAMES as u64 {
        jobs.iter().for_each(|job| runs.expect(&job.key));
    }
    Ok((overview, jobs))
}

fn register_jobs(registry: &mut Registry, jobs: &[JobInfo], now: Timestamp) {
    let [success, age] = <[ByName<Gauge>; 2]>::default();
    for job in jobs {
        let labels = [("job_name", job.key.to_string())];
        let succeeded = job.last_success.map_or(0, Timestamp::as_second);
        let waited = (job.ready_since).map_or(0, |since| now.duration_since(since).as_secs());
        success.get_or_create(&labels).set(succeeded);
        age.get_or_create(&labels).set(waited.max(0));
    }
    let help = "When a job last succeeded, or 0";
    registry.register("last_success_timestamp_seconds", help, success);
    let help = "How long a job's oldest ready run has been due, or 0";
    registry.register("oldest_ready_run_age_seconds", help, age);
}

fn register_overview(registry: &mut Registry, overview: &Overview) {
    let mut gauge = |name, help, value: u64| {
        registry.register(name, help, ConstGauge::new(value as i64));
    };
    gauge("jobs", "Jobs", overview.jobs);
    gauge("triggers", "Triggers", overview.triggers);
    gauge("running_runs", "Runs that are running", overview.running);
    gauge("waiting_runs", "Runs that are queued", overview.waiting);
    gauge(
        "orphaned_runs",
        "Runs that no live node can run",
        overview.orphaned_runs,
    );
    gauge("failed_runs", "Failed runs kept", overview.failed_runs);
    gauge("paused", "Whether all is paused", overview.paused.into());
    gauge("nodes", "Live nodes", overview.nodes.len() as u64);
}

fn register_services(registry: &mut Registry, services: &[ServiceSnapshot]) {
    let up = ByName::<Gauge>::default();
    let [restarts, failures] = <[ByName<Counter>; 2]>::default();
    for (position, service) in services.iter().enumerate() {
        let labels = [("service_name", bounded(position, &service.name))];
        let is_up = service.state == ServiceState::Running;
        up.get_or_create(&labels).inc_by(is_up.into());
        restarts.get_or_create(&labels).inc_by(service.restarts);
        failures.get_or_create(&labels).inc_by(service.failures);
    }
    registry.register("service_up", "Whether a service is running", up);
    registry.register("service_restarts", "Restarts of a service", restarts);
    registry.register("service_failures", "Failures of a service", failures);
}

fn register_throttles(registry: &mut Registry, throttles: &BTreeMap<String, Throttle>) {
    let [running, waiting] = <[ByName<Gauge>; 2]>::default();
    let [started, refused] = <[ByName<Counter>; 2]>::default();
    for (position, (name, throttle)) in throttles.iter().enumerate() {
        let (labels, stats) = ([("throttle", bounded(position, name))], throttle.stats());
        running.get_or_create(&labels).inc_by(stats.running as i64);
        waiting.get_or_create(&labels).inc_by(stats.waiting as i64);
        started.get_or_create(&labels).inc_by(stats.started);
        refused.get_or_create(&labels).inc_by(stats.refused);
    }
    registry.register("throttle_running", "Calls that are running", running);
    registry.register("throttle_waiting", "Calls that wait", waiting);
    registry.register("throttle_started", "Calls started", started);
    registry.register("throttle_refused", "Calls refused", refused);
}
