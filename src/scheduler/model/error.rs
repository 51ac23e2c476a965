//! Why the scheduler refused a call.

use super::job::key::JobKey;
use super::run::id::RunId;
use super::run::record::Outcome;
use super::run::state::RunState;

pub(crate) type Result<T = (), E = SchedulerError> = std::result::Result<T, E>;

/// Why the scheduler refused a call. A refused call changes nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SchedulerError {
    /// A job has this key already.
    #[error("job {0:?} exists already; replace it, or choose another name")]
    DuplicateJob(JobKey),
    /// The job has a trigger of this name already.
    #[error("job {0:?} has a trigger {1:?} already; give each trigger its own name")]
    DuplicateTrigger(JobKey, String),
    /// No job has this key.
    #[error("there is no job {0:?}")]
    UnknownJob(JobKey),
    /// The job has no trigger of this name. A trigger that has fired for the last time is gone.
    #[error("job {0:?} has no trigger {1:?}")]
    UnknownTrigger(JobKey, String),
    /// The store never had this run or no longer keeps it. To retry or discard one, it must be
    /// among the failed runs.
    #[error("run {0} was not found")]
    UnknownRun(RunId),
    /// The run is in the given state, and only a scheduled or ready run can be moved. A run that a node
    /// has fetched counts as running.
    #[error("run {0} is {1}, so it cannot be moved")]
    NotMovable(RunId, RunState),
    /// The first run has failed, and the second has its unique key and has not finished. Retrying
    /// the first could have them overlap.
    #[error("run {0} cannot be retried until run {1}, which has its unique key, has finished")]
    KeyInUse(RunId, RunId),
    /// A job waited for a run that cannot end before the job's own run does: it needs a slot that
    /// the job holds under a limit or a throttle, comes after it, or awaits it in turn.
    #[error("run {0} cannot end while the run that waits for it is running")]
    WouldDeadlock(RunId),
    /// The run has no result, since it ended with the given outcome.
    #[error("run {0} has no result: {1}")]
    NoResult(RunId, Outcome),
    /// A setting of a job, one of its triggers or a request to run it cannot work, or a run does not
    /// have the types that were asked for.
    #[error("job {job:?}: {problem}")]
    InvalidJob {
        /// The job.
        job: JobKey,
        /// What is wrong, with the trigger's name if a trigger is at fault.
        problem: String,
    },
    /// A setting of the scheduler itself cannot work.
    #[error("{0}")]
    InvalidSetup(String),
    /// The host is stopping or gone, and the work would have been lost, or is left to another node.
    #[error("the scheduler has shut down")]
    ShutDown,
    /// The database could not be reached, or refused. If it was cut off while committing, the
    /// change may have been made.
    #[error("the job store failed")]
    Store(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// An error that the database returned.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    pub(crate) message: String,
    pub(crate) sqlstate: Option<String>,
}

impl SchedulerError {
    /// PostgreSQL's code for the error, if it came from there. After `40001` (a serialization
    /// failure) or `40P01` (a deadlock), roll your transaction back and try it again.
    pub fn sqlstate(&self) -> Option<&str> {
        match self {
            Self::Store(cause) => cause.downcast_ref::<Refusal>()?.sqlstate.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn invalid(job: &JobKey, problem: impl ToString) -> Self {
        Self::InvalidJob {
            job: job.clone(),
            problem: problem.to_string(),
        }
    }
}
