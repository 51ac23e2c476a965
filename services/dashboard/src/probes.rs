//! The two open paths. They say yes or no, and nothing else.

use axum::extract::State;
use axum::http::StatusCode;
use hostling::HealthStatus;

use crate::site::SiteState;

pub(crate) async fn liveness(State(site): SiteState) -> (StatusCode, &'static str) {
    verdict(site.context.health().liveness().await.status)
}

pub(crate) async fn readiness(State(site): SiteState) -> (StatusCode, &'static str) {
    verdict(site.context.health().readiness().await.status)
}

fn verdict(status: HealthStatus) -> (StatusCode, &'static str) {
    match status {
        HealthStatus::Healthy | HealthStatus::Degraded => (StatusCode::OK, "ok\n"),
        HealthStatus::Unhealthy => (StatusCode::SERVICE_UNAVAILABLE, "unavailable\n"),
    }
}
