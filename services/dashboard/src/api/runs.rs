//! Looking up runs in any state, and their partitions.

use axum::Json;
use axum::extract::State;
use hostling::scheduler::SchedulerError;
use serde_json::{Value, json};

use super::filter::Filter;
use super::input::{OneRun, Params, run_id};
use super::shapes;
use crate::problem::{Result, in_time};
use crate::site::SiteState;

pub(crate) async fn list(
    State(site): SiteState,
    Params(filter): Params<Filter>,
) -> Result<Json<Value>> {
    let (query, limit) = filter.page()?;
    let runs = in_time(site.scheduler.runs(query)).await?;
    Ok(limit.page(&runs, shapes::run_summary, "run"))
}

pub(crate) async fn count(
    State(site): SiteState,
    Params(filter): Params<Filter>,
) -> Result<Json<Value>> {
    let count = in_time(site.scheduler.count_runs(filter.whole()?)).await?;
    Ok(Json(json!({ "count": count })))
}

pub(crate) async fn one(
    State(site): SiteState,
    Params(OneRun { run }): Params<OneRun>,
) -> Result<Json<Value>> {
    let id = run_id(&run)?;
    let found = in_time(site.scheduler.run(id)).await?;
    let found = found.ok_or(SchedulerError::UnknownRun(id))?;
    Ok(Json(shapes::run(&found)))
}

pub(crate) async fn failures(
    State(site): SiteState,
    Params(filter): Params<Filter>,
) -> Result<Json<Value>> {
    let groups = in_time(site.scheduler.failures(filter.top()?)).await?;
    let items: Value = groups.iter().map(shapes::failure_group).collect();
    Ok(Json(json!({ "items": items })))
}

pub(crate) async fn partitions(
    State(site): SiteState,
    Params(filter): Params<Filter>,
) -> Result<Json<Value>> {
    let partitions = in_time(site.scheduler.partitions(filter.top()?)).await?;
    let items: Value = partitions.iter().map(shapes::partition).collect();
    Ok(Json(json!({ "items": items })))
}
