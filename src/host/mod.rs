//! The host: ordered start-up, supervision, health and graceful shutdown.
//!
//! Services are the leaves of a tree of `node`s, whose inner nodes are supervisors. A `call` runs
//! one method of one service, and a `walk` makes one kind of call on many, under deadlines.
//! `lifecycle` walks the whole tree, up and later down. In between, an `operation` walks a part of
//! it, because `supervision` decided on a restart or a user of `control` asked.

mod call;
pub(crate) mod context;
mod control;
pub(crate) mod entry;
pub(crate) mod error;
pub(crate) mod factory;
mod foundation;
pub(crate) mod health;
pub(crate) mod health_check;
mod lane;
mod lifecycle;
pub(crate) mod lifetime;
mod node;
mod operation;
mod options;
mod ready;
mod record;
mod registry;
mod reload;
mod restart;
pub(crate) mod service;
mod service_fn;
mod signals;
pub(crate) mod spec;
mod supervision;
mod supervisor;
#[cfg(all(unix, feature = "systemd"))]
mod systemd;
mod walk;

pub use context::HostContext;
pub use control::{ControlError, Services};
pub use entry::Host;
pub use error::{Cancelled, Failure, FailureKind, HostError, Phase};
pub use factory::{Factory, factory};
pub use health::Health;
pub use health_check::{CheckOptions, CheckOutcome, CheckReport, HealthReport, HealthStatus};
pub use lifetime::Lifetime;
pub use options::ServiceOptions;
pub use ready::ReadySignal;
pub use record::{ServiceSnapshot, ServiceState};
pub use reload::{Reloader, Watched};
pub use restart::{Restart, Strategy};
pub use service::{BackgroundService, HostedService};
pub use service_fn::{ServiceFn, service_fn};
pub use spec::{IntoService, kind};
pub use supervisor::Supervisor;
