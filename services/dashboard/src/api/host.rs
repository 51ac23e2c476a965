//! What this process knows without its job store, and so can tell while that is away.

use axum::Json;
use axum::extract::State;
use hostling::ControlError;
use serde_json::{Value, json};

use super::input::{OneService, Params};
use super::shapes;
use crate::problem::Result;
use crate::site::SiteState;

pub(crate) async fn host(State(site): SiteState) -> Json<Value> {
    let lifetime = site.context.lifetime();
    let state = match (lifetime.is_started(), lifetime.is_stopping()) {
        (_, true) => "stopping",
        (true, false) => "running",
        (false, false) => "starting",
    };
    let services = site.context.health().services();
    Json(json!({
        "now": site.context.clock().now(),
        "state": state,
        "read_only": site.read_only,
        "needs_token": site.token.is_some(),
        "services": services.iter().map(shapes::service).collect::<Value>(),
    }))
}

pub(crate) async fn service(
    State(site): SiteState,
    Params(OneService { service }): Params<OneService>,
) -> Result<Json<Value>> {
    let output = site.service_output.of(&service);
    let found = site.context.health().service(&service);
    let found = found.ok_or(ControlError::Unknown(service))?;
    Ok(Json(shapes::service_with_output(&found, &output)))
}

pub(crate) async fn health(State(site): SiteState) -> Json<Value> {
    let report = site.context.health().readiness().await;
    let checks = report.checks.iter().map(|check| {
        json!({
            "name": check.name,
            "status": check.status,
            "message": check.message,
            "duration_seconds": check.duration.as_secs_f64(),
        })
    });
    Json(json!({ "status": report.status, "checks": checks.collect::<Value>() }))
}

pub(crate) async fn throttles(State(site): SiteState) -> Json<Value> {
    let throttles = site.scheduler.throttles();
    let items =
        (throttles.iter()).map(|(name, throttle)| shapes::throttle(name, &throttle.stats()));
    Json(json!({ "items": items.collect::<Value>() }))
}
