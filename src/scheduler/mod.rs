//! Jobs that run on schedules or on request.
//!
//! A **job** is named work with base data. A **trigger** says when, and has data of its own. A
//! **run** is one firing: it sees the job's data with the trigger's laid over it.
//!
//! ```
//! use hostling::Host;
//! use hostling::scheduler::{JobSpec, Trigger};
//!
//! # #[tokio::main] async fn main() -> hostling::Result {
//! let billing = JobSpec::new("billing", |ctx| async move {
//!     let customer: u32 = ctx.data().require("CustomerId")?;
//!     println!("billing customer {customer}");
//!     Ok(())
//! })
//! .trigger(Trigger::cron("0 9 1 * *")?.name("first").data([("CustomerId", 1)]))
//! .trigger(Trigger::cron("0 9 15 * *")?.name("second").data([("CustomerId", 2)]));
//!
//! let host = Host::new();
//! host.scheduler().add_job(billing).await?;
//! # Ok(()) }
//! ```
//!
//! For one job on one schedule, [`CronService`](crate::CronService),
//! [`IntervalService`](crate::IntervalService) and [`TimeoutService`](crate::TimeoutService) are
//! shorter, and take their place in the host's order.

pub(crate) mod builtin;
mod data;
pub(crate) mod engine;
pub(crate) mod error;
mod event;
pub(crate) mod handle;
mod info;
mod job;
mod left_behind;
pub(crate) mod name;
mod query;
mod report;
mod run;
pub(crate) mod runner;
mod seconds;
pub(crate) mod store;
mod store_section;
mod trigger;

pub use data::error::DataError;
pub use data::into::IntoJobData;
pub use data::map::JobData;
pub use error::SchedulerError;
pub use event::{Event, EventKind, Events};
pub use handle::Scheduler;
pub use info::{Counts, JobInfo, Minute, NodeInfo, Overview, TriggerInfo};
pub use job::context::JobContext;
pub use job::handler::{Job, NoRetry, blocking, with_state};
pub use job::key::JobKey;
pub use job::policy::{Misfire, Overlap};
pub use job::spec::{JobSpec, Trial};
pub use query::{Query, Scope};
pub use run::id::RunId;
pub use run::live::StopReason;
pub use run::record::{FailedRun, Outcome, RunRecord, RunningRun};
pub use run::request::{RunHandle, RunRequest};
pub use store::choice::Store;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use store::transaction::StoreTransaction;
pub use trigger::builder::Trigger;
pub use trigger::timing::CalendarUnit;
