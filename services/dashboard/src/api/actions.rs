//! What an operator can do. Each action is logged, without its data.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hostling::scheduler::{JobData, RunRequest, Scope};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tracing::info;

use super::input::{Body, OneRun, OneService, run_id};
use crate::problem::{Problem, Result, in_time};
use crate::site::SiteState;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewRun {
    job: String,
    /// As it was written, since a number that has been read may have been rounded.
    data: Option<Box<RawValue>>,
    idempotency_key: Option<String>,
}

/// Everything has to be asked for by name, so that an empty body pauses nothing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Switch {
    #[serde(default)]
    all: bool,
    group: Option<String>,
    job: Option<String>,
    trigger: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JobOrRun {
    job: Option<String>,
    run: Option<String>,
}

pub(crate) async fn run(
    State(site): SiteState,
    Body(new): Body<NewRun>,
) -> Result<(StatusCode, Json<Value>)> {
    let json = new.data.as_deref().map_or("{}", RawValue::get);
    let data =
        (json.parse::<JobData>()).map_err(|error| Problem::bad_request(error.to_string()))?;
    let mut request = RunRequest::new(&new.job).data(data);
    if let Some(key) = new.idempotency_key {
        request = request.idempotency_key(key);
    }
    let run = in_time(site.scheduler.enqueue(request)).await?;
    info!(job = ?new.job, run = %run.id(), "an operator requested a run");
    let answer = json!({ "run": run.id(), "duplicate": run.is_duplicate() });
    Ok((StatusCode::ACCEPTED, Json(answer)))
}

pub(crate) async fn pause(
    State(site): SiteState,
    Body(switch): Body<Switch>,
) -> Result<StatusCode> {
    let scope = switch.scope()?;
    in_time(site.scheduler.pause(scope.clone())).await?;
    info!(?scope, "an operator paused work");
    Ok(StatusCode::NO_CONTENT)
}

pub(crate) async fn resume(
    State(site): SiteState,
    Body(switch): Body<Switch>,
) -> Result<StatusCode> {
    let scope = switch.scope()?;
    in_time(site.scheduler.resume(scope.clone())).await?;
    info!(?scope, "an operator resumed work");
    Ok(StatusCode::NO_CONTENT)
}

pub(crate) async fn interrupt(
    State(site): SiteState,
    Body(JobOrRun { job, run }): Body<JobOrRun>,
) -> Result<Json<Value>> {
    let interrupted = match (&job, &run) {
        (Some(job), None) => in_time(site.scheduler.interrupt_job(job)).await?,
        (None, Some(run)) => (in_time(site.scheduler.interrupt_run(run_id(run)?)).await?).into(),
        _ => return Err(Problem::bad_request("give either `job` or `run`")),
    };
    info!(job, run, interrupted, "an operator interrupted runs");
    Ok(Json(json!({ "interrupted": interrupted })))
}

pub(crate) async fn retry(
    State(site): SiteState,
    Body(OneRun { run }): Body<OneRun>,
) -> Result<(StatusCode, Json<Value>)> {
    let run = in_time(site.scheduler.retry_failed(run_id(&run)?)).await?;
    info!(run = %run.id(), "an operator retried a failed run");
    Ok((StatusCode::ACCEPTED, Json(json!({ "run": run.id() }))))
}

pub(crate) async fn discard(
    State(site): SiteState,
    Body(OneRun { run }): Body<OneRun>,
) -> Result<StatusCode> {
    let run = run_id(&run)?;
    in_time(site.scheduler.discard_failed(run)).await?;
    info!(%run, "an operator discarded a failed run");
    Ok(StatusCode::NO_CONTENT)
}

/// It answers once the service has started again, which its own timeouts bound.
pub(crate) async fn restart(
    State(site): SiteState,
    Body(OneService { service }): Body<OneService>,
) -> Result<StatusCode> {
    info!(?service, "an operator asked for a restart");
    site.context.services().restart(&service).await?;
    Ok(StatusCode::NO_CONTENT)
}

impl Switch {
    fn scope(self) -> Result<Scope> {
        match (self.all, self.group, self.job, self.trigger) {
            (true, None, None, None) => Ok(Scope::All),
            (false, Some(group), None, None) => Ok(Scope::Group(group)),
            (false, None, Some(job), None) => Ok(job.into()),
            (false, None, Some(job), Some(trigger)) => Ok((job, trigger).into()),
            _ => Err(Problem::bad_request(
                "give one of `job`, `job` and `trigger`, `group`, or `\"all\": true`",
            )),
        }
    }
}
