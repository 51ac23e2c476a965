//! Jobs, triggers, runs and their data, as plain types. Nothing here imports the rest of the
//! scheduler.

mod data;
mod error;
mod info;
mod job;
mod name;
mod partition;
mod query;
mod run;
mod search;
mod trigger;

pub use data::error::DataError;
pub use data::into::IntoJobData;
pub(crate) use data::into::deferring_errors;
pub use data::map::JobData;
pub(crate) use data::saved::SavedChanges;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use error::Refusal;
pub(crate) use error::Result;
pub use error::SchedulerError;
pub(crate) use info::{ACTIVITY_MINUTES, RECENT};
pub use info::{Counts, JobInfo, Minute, NodeInfo, Overview, TriggerInfo};
pub use job::args::JobArgs;
pub(crate) use job::definition::JobDefinition;
pub use job::key::JobKey;
pub use job::no_retry::NoRetry;
pub(crate) use job::policy::{JobSettings, MAX_BACKLOG};
pub use job::policy::{Misfire, Overlap};
pub use job::snooze::Snooze;
pub(crate) use name::check_name;
pub use partition::PartitionInfo;
pub use query::{Query, Scope};
pub use run::attempt::StopReason;
pub(crate) use run::attempt::{AttemptResult, Ending};
pub use run::failures::FailureGroup;
pub use run::id::RunId;
pub(crate) use run::info::{ATTEMPTS_KEPT, EARLIER_LISTED};
pub use run::info::{FailedRun, RunInfo, RunningRun, WaitReason};
pub(crate) use run::input::Input;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use run::record::SIGNATURE_LENGTH;
pub use run::record::{Outcome, RunRecord};
pub(crate) use run::request::Need;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use run::request::Uniqueness;
pub use run::request::{RunRequest, Unique};
pub use run::retention::Retention;
pub use run::state::RunState;
pub(crate) use run::state::{Cancellation, Due, Effect, PartitionKey, Run, Tick};
pub use run::values::Progress;
pub(crate) use run::values::{ValueKey, Values, encode_value};
pub use trigger::builder::Trigger;
pub(crate) use trigger::settings::{DEFAULT_NAME, TriggerName, TriggerSettings};
pub use trigger::timing::CalendarUnit;
pub(crate) use trigger::timing::{Cursor, MICROSECOND, Pattern, Timing};
