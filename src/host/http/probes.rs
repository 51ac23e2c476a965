//! Liveness and readiness as routes.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use crate::host::health::Health;
use crate::host::health_check::HealthReport;

impl Health {
    /// The routes `/healthz` for [liveness](Self::liveness) and `/readyz` for
    /// [readiness](Self::readiness). They answer 200 or 503, and give no details away.
    ///
    /// ```
    /// use hostling::{Host, HttpService};
    ///
    /// let mut host = Host::new();
    /// let app = axum::Router::new().merge(host.health().probes());
    /// host.add_hosted_service(HttpService::new("0.0.0.0:8080", app));
    /// ```
    pub fn probes<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        let liveness = async |State(health): State<Self>| answer(&health.liveness().await);
        let readiness = async |State(health): State<Self>| answer(&health.readiness().await);
        Router::new()
            .route("/healthz", get(liveness))
            .route("/readyz", get(readiness))
            .with_state(self.clone())
    }
}

fn answer(report: &HealthReport) -> (StatusCode, &'static str) {
    match report.is_ok() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "unavailable\n"),
    }
}
