//! The dashboard as an axum router: every path, and the guards in front of it.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::routing::{get, post};
use hostling::HostContext;

use crate::api::{actions, host, jobs, run_actions, runs};
use crate::guard::{access, cross_site, headers, session};
use crate::metrics::{runs::RunMetrics, scrape::scrape};
use crate::page;
use crate::problem::Problem;
use crate::service_output::ServiceOutput;
use crate::signed_out::SignedOut;
use crate::site::{Site, SiteState};
use crate::token::Token;

/// The dashboard's routes, to nest under any path of an axum application.
///
/// Use `nest_service`: unlike `nest`, it also answers at the path with a trailing slash.
///
/// ```
/// use axum::Router;
/// use hostling::Host;
/// use hostling_dashboard::{Routes, Token};
///
/// fn app(host: &Host, token: Token) -> Router {
///     let dashboard = Routes::new(&host.context(), token).into_router();
///     Router::new().nest_service("/ops", dashboard)
/// }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Routes {
    context: HostContext,
    token: Option<Token>,
    read_only: bool,
    service_output: ServiceOutput,
}

impl Routes {
    /// Routes that need `token`, except for the two probes.
    pub fn new(context: &HostContext, token: Token) -> Self {
        Self {
            token: Some(token),
            ..Self::unauthenticated(context)
        }
    }

    /// Routes that let **anyone** in, to go behind your own authentication. Requests from other
    /// sites are still refused.
    pub fn unauthenticated(context: &HostContext) -> Self {
        Self {
            context: context.clone(),
            token: None,
            read_only: false,
            service_output: ServiceOutput::default(),
        }
    }

    /// Refuses every action, and leaves its button off the page.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// Shows what services write to `output`.
    pub fn service_output(mut self, output: ServiceOutput) -> Self {
        self.service_output = output;
        self
    }

    /// Makes the router. Its metrics count runs from now on.
    ///
    /// # Panics
    ///
    /// Panics outside a tokio runtime.
    pub fn into_router(self) -> Router {
        let site = Arc::new(Site {
            scheduler: self.context.scheduler(),
            signed_out: SignedOut::new(&self.context.scheduler()),
            context: self.context,
            token: self.token,
            read_only: self.read_only,
            service_output: self.service_output,
        });
        let metrics = Arc::new(RunMetrics::follow(site.scheduler.events()));

        let actions = Router::new()
            .route("/api/run", post(actions::run))
            .route("/api/pause", post(actions::pause))
            .route("/api/resume", post(actions::resume))
            .route("/api/interrupt", post(actions::interrupt))
            .route("/api/retry", post(actions::retry))
            .route("/api/discard", post(actions::discard))
            .route("/api/runs/change", post(run_actions::change))
            .route("/api/restart", post(actions::restart))
            .route_layer(from_fn_with_state(site.clone(), access::require_writable));

        // A layer covers only what is added before it.
        Router::new()
            .route("/assets/{*name}", get(page::asset))
            .route("/session", post(session::open).delete(session::close))
            .route("/metrics", get(|site: SiteState| scrape(site, metrics)))
            .route("/api/host", get(host::host))
            .route("/api/health", get(host::health))
            .route("/api/throttles", get(host::throttles))
            .route("/api/overview", get(jobs::overview))
            .route("/api/jobs", get(jobs::list))
            .route("/api/job", get(jobs::one))
            .route("/api/triggers", get(jobs::triggers))
            .route("/api/history", get(jobs::history))
            .route("/api/running", get(jobs::running))
            .route("/api/failed", get(jobs::failed))
            .route("/api/runs", get(runs::list))
            .route("/api/runs/count", get(runs::count))
            .route("/api/run", get(runs::one))
            .route("/api/failures", get(runs::failures))
            .route("/api/partitions", get(runs::partitions))
            .route("/api/service", get(host::service))
            .merge(actions)
            .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such path"))
            .method_not_allowed_fallback(async || {
                let why = "this path takes another method; the Allow header names it";
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, why)
            })
            .layer(from_fn_with_state(site.clone(), access::require_token))
            // The page makes the same check itself, and refuses with the sign-in form.
            .route("/", get(page::index))
            .layer(from_fn(cross_site::refuse))
            .merge(site.context.health().probes())
            .layer(map_response(headers::harden))
            .with_state(site)
    }
}
