//! A host for a program's background work: ordered start-up, graceful shutdown, supervision,
//! a job queue, a cron scheduler and a rate limiter.
//!
//! ```no_run
//! use hostling::{CronService, Host, Result};
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     let mut host = Host::new();
//!     host.add_hosted_service(CronService::new("report", "0 9 * * MON-FRI", |ctx| async move {
//!         println!("report for {}", ctx.scheduled_at());
//!         Ok(())
//!     })?);
//!     Ok(host.run().await?)
//! }
//! ```
//!
//! | To | Start at |
//! | --- | --- |
//! | run services in order | [`Host`], [`BackgroundService`], [`HostedService`] |
//! | serve HTTP, and finish what handlers spawn | `HttpService`, [`Tasks`] |
//! | restart what crashes | [`Restart`], [`Supervisor`] |
//! | run one job on one schedule | [`CronService`], [`IntervalService`], [`TimeoutService`] |
//! | enqueue background jobs, and manage triggers and stores | [`scheduler`] |
//! | run something once across replicas | [`cluster`] |
//! | handle messages and timers | [`mailbox`] |
//! | limit a rate or concurrency | [`throttle`] |
//! | read settings | [`config`] |
//! | keep to the pace of the log's reader | [`logging`] |
//!
//! The crates whose types appear in this API are exported too, so that a program needs no matching
//! version of its own: [`anyhow`], [`futures_util`], [`jiff`], [`serde`], [`serde_json`], [`tokio`],
//! [`config::figment`] and [`cron::cron_crate`], and with their features `axum`, `sqlx`,
//! `tower_layer` and `tower_service`.
//!
//! # Features
//!
//! None is on by default.
//!
//! - `axum`: `HttpService`, and the probes as routes.
//! - `sqlite`, `postgres`: durable [stores](scheduler::Store).
//! - `systemd`: readiness, reload and watchdog notifications.
//! - `tower`: a throttle as a tower layer.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_debug_implementations, unreachable_pub)]

pub mod clock;
pub mod cluster;
pub mod config;
pub mod cron;
mod host;
pub mod logging;
pub mod mailbox;
pub mod retry;
pub mod scheduler;
mod sync;
pub mod throttle;

pub use anyhow;
pub use async_trait::async_trait;
#[cfg(feature = "axum")]
pub use axum;
pub use futures_util;
pub use host::context::HostContext;
pub use host::control::{ControlError, Services};
pub use host::entry::Host;
pub use host::error::{Cancelled, Failure, FailureKind, HostError, Phase};
pub use host::events::{ServiceEvent, ServiceEventKind, ServiceEvents};
pub use host::factory::{Factory, factory};
pub use host::health::Health;
pub use host::health_check::{CheckOptions, CheckOutcome, CheckReport, HealthReport, HealthStatus};
#[cfg(feature = "axum")]
pub use host::http::service::{HttpService, LocalAddr};
pub use host::lifetime::Lifetime;
pub use host::listeners::EventStream;
pub use host::options::ServiceOptions;
pub use host::ready::ReadySignal;
pub use host::record::{ServiceSnapshot, ServiceState};
pub use host::reload::{Reloader, Watched};
pub use host::restart::{Restart, Strategy};
pub use host::service::{BackgroundService, HostedService};
pub use host::service_fn::{ServiceFn, service_fn};
pub use host::spec::IntoService;
pub use host::supervisor::Supervisor;
pub use host::tasks::{SpawnError, Tasks};
pub use jiff;
pub use scheduler::builtin::{CronService, IntervalService, TimeoutService};
pub use serde;
pub use serde_json;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use sqlx;
pub use tokio;
pub use tokio_util::sync::CancellationToken;
#[cfg(feature = "tower")]
pub use {tower_layer, tower_service};

/// What services and jobs return. `?` takes any error, and [`anyhow`] has the ways to make one.
///
/// ```
/// use hostling::Result;
/// use hostling::anyhow::{Context, bail};
///
/// fn port(text: &str) -> Result<u16> {
///     match text.parse().context("reading the port")? {
///         0 => bail!("the port must not be 0"),
///         port => Ok(port),
///     }
/// }
/// ```
pub type Result<T = (), E = anyhow::Error> = std::result::Result<T, E>;

/// Every Rust snippet of the manual is a test.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/cluster.md")]
    mod cluster {}
    #[doc = include_str!("../docs/configuration.md")]
    mod configuration {}
    #[doc = include_str!("../docs/cron.md")]
    mod cron {}
    #[doc = include_str!("../docs/health.md")]
    mod health {}
    #[doc = include_str!("../docs/host.md")]
    mod host {}
    #[doc = include_str!("../docs/job-policies.md")]
    mod job_policies {}
    #[doc = include_str!("../docs/mailbox.md")]
    mod mailbox {}
    #[doc = include_str!("../docs/related-runs.md")]
    mod related_runs {}
    #[doc = include_str!("../docs/runs.md")]
    mod runs {}
    #[doc = include_str!("../docs/scheduler.md")]
    mod scheduler {}
    #[cfg(feature = "postgres")]
    #[doc = include_str!("../docs/stores.md")]
    mod stores {}
    #[doc = include_str!("../docs/supervision.md")]
    mod supervision {}
    #[doc = include_str!("../docs/throttle.md")]
    mod throttle {}
    #[doc = include_str!("../docs/tutorial.md")]
    mod tutorial {}
    #[doc = include_str!("../docs/typed-jobs.md")]
    mod typed_jobs {}
    #[cfg(feature = "axum")]
    #[doc = include_str!("../docs/web.md")]
    mod web {}
}
