//! A host for background services.

pub mod clock;
pub mod cluster;
pub mod config;
pub mod cron;
mod host;
mod logging;
pub mod mailbox;

pub mod retry;
pub mod scheduler;

pub mod throttle;

pub use async_trait::async_trait;
pub use host::*;
pub use jiff;
pub use scheduler::builtin::{CronService, IntervalService, TimeoutService};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use sqlx;
pub use tokio_util::sync::CancellationToken;

/// What services and jobs return. `?`, `bail!` and `.context()` all work with it.
pub type Result<T = (), E = anyhow::Error> = std::result::Result<T, E>;

#[cfg(doctest)]
#[doc = include_str!("../docs/configuration.md")]
mod configuration_doc {}

#[cfg(doctest)]
#[doc = include_str!("../docs/host.md")]
mod host_doc {}

#[cfg(doctest)]
#[doc = include_str!("../docs/supervision.md")]
mod supervision_doc {}

#[cfg(doctest)]
#[doc = include_str!("../docs/health.md")]
mod health_doc {}

#[cfg(doctest)]
#[doc = include_str!("../docs/cron.md")]
mod cron_doc {}

#[cfg(doctest)]
#[doc = include_str!("../docs/scheduler.md")]
mod scheduler_doc {}

#[cfg(doctest)]
#[doc = include_str!("../docs/job-policies.md")]
mod job_policies_doc {}

#[cfg(doctest)]
#[doc = include_str!("../docs/throttle.md")]
mod throttle_doc {}

#[cfg(doctest)]
#[doc = include_str!("../docs/mailbox.md")]
mod mailbox_doc {}

#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../docs/stores.md")]
mod stores_doc {}

#[cfg(doctest)]
#[doc = include_str!("../docs/cluster.md")]
mod cluster_doc {}
