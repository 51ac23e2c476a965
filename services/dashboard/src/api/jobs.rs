//! Looking up jobs and triggers, and the runs that are running or have failed.

use axum::Json;
use axum::extract::State;
use hostling::scheduler::{Query, SchedulerError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::Params;
use super::paging::{Limit, MAX_LIMIT};
use super::shapes;
use crate::problem::{Result, in_time};
use crate::site::SiteState;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Window {
    minutes: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OneJob {
    job: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct History {
    job: String,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listing {
    search: Option<String>,
    group: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TriggerListing {
    job: String,
    search: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

pub(crate) async fn overview(
    State(site): SiteState,
    Params(window): Params<Window>,
) -> Result<Json<Value>> {
    let overview = in_time(site.scheduler.overview()).await?;
    let minutes = i64::from(window.minutes.unwrap_or(60));
    let since = site.context.clock().now().as_second() - minutes * 60;
    let activity = (overview.activity.iter()).filter(|minute| minute.start.as_second() > since);
    Ok(Json(json!({
        "jobs": overview.jobs,
        "triggers": overview.triggers,
        "running": overview.running,
        "waiting": overview.waiting,
        "orphaned_runs": overview.orphaned_runs,
        "failed_runs": overview.failed_runs,
        "paused": overview.paused,
        "paused_groups": overview.paused_groups,
        "activity": activity.map(shapes::minute).collect::<Value>(),
        "nodes": overview.nodes.iter().map(shapes::node).collect::<Value>(),
        "dead_nodes": overview.dead_nodes.iter().map(shapes::node).collect::<Value>(),
    })))
}

pub(crate) async fn list(
    State(site): SiteState,
    Params(listing): Params<Listing>,
) -> Result<Json<Value>> {
    let jobs = in_time(site.scheduler.jobs(listing.query()?)).await?;
    listing.page(&jobs, shapes::job_summary, "key")
}

pub(crate) async fn one(
    State(site): SiteState,
    Params(OneJob { job }): Params<OneJob>,
) -> Result<Json<Value>> {
    let found = in_time(site.scheduler.job(&job)).await?;
    let found = found.ok_or_else(|| SchedulerError::UnknownJob(job.into()))?;
    Ok(Json(shapes::job(&found)))
}

pub(crate) async fn triggers(
    State(site): SiteState,
    Params(params): Params<TriggerListing>,
) -> Result<Json<Value>> {
    let listing = Listing {
        search: params.search,
        group: None,
        after: params.after,
        limit: params.limit,
    };
    let triggers = in_time(site.scheduler.triggers(params.job, listing.query()?)).await?;
    listing.page(&triggers, shapes::trigger, "name")
}

pub(crate) async fn history(
    State(site): SiteState,
    Params(History { job, limit }): Params<History>,
) -> Result<Json<Value>> {
    let Limit(limit) = Limit::new(limit.or(Some(MAX_LIMIT)))?;
    let records = in_time(site.scheduler.history(job)).await?;
    let items: Value = records.iter().take(limit).map(shapes::attempt).collect();
    Ok(Json(json!({ "items": items, "total": records.len() })))
}

pub(crate) async fn running(
    State(site): SiteState,
    Params(listing): Params<Listing>,
) -> Result<Json<Value>> {
    let runs = in_time(site.scheduler.running_runs(listing.query()?)).await?;
    listing.page(&runs, shapes::running_run, "run")
}

pub(crate) async fn failed(
    State(site): SiteState,
    Params(listing): Params<Listing>,
) -> Result<Json<Value>> {
    let runs = in_time(site.scheduler.failed_runs(listing.query()?)).await?;
    listing.page(&runs, shapes::failed_run, "run")
}

impl Listing {
    fn query(&self) -> Result<Query> {
        let mut query = Query::all().search(self.search.as_deref().unwrap_or_default().trim());
        if let Some(group) = self.group.as_ref().filter(|group| !group.is_empty()) {
            query = query.group(group);
        }
        Ok(Limit::new(self.limit)?.query(query, self.after.as_deref()))
    }

    fn page<T>(&self, found: &[T], shape: fn(&T) -> Value, cursor: &str) -> Result<Json<Value>> {
        Ok(Limit::new(self.limit)?.page(found, shape, cursor))
    }
}
