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

pub(crate) mod api;
pub(crate) mod builtin;
pub(crate) mod engine;
pub(crate) mod executor;
mod job;
pub(crate) mod model;
mod name_clashes;
mod rules;
mod spec;
pub(crate) mod store;
mod store_section;

pub use api::run_handle::RunHandle;
pub use api::setup::Scheduler;
pub use api::testing::Trial;
pub use executor::context::JobContext;
pub use executor::event::{Event, EventKind, Events, FailureDetails};
pub use executor::middleware::{AttemptError, Next};
pub use job::{Job, JobFn, blocking, with_state};
pub use model::{
    CalendarUnit, Counts, DataError, FailedRun, FailureGroup, IntoJobData, JobArgs, JobData,
    JobInfo, JobKey, Minute, Misfire, NoRetry, NodeInfo, Outcome, Overlap, Overview, PartitionInfo,
    Progress, Query, Retention, RunId, RunInfo, RunRecord, RunRequest, RunState, RunningRun,
    SchedulerError, Scope, Snooze, StopReason, Trigger, TriggerInfo, Unique, WaitReason,
};
pub use spec::JobSpec;
pub use store::choice::Store;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use store::transaction::StoreTransaction;
