//! What every store does. Stores keep state and change it atomically; what a change should be is
//! decided by `trigger::firing`, and runs are carried out by the runner.
//!
//! Arguments have been checked by the time they get here.

use std::time::Duration;

use async_trait::async_trait;

use super::gate::{Hold, Passage, Rule};
use crate::scheduler::error::Result;
use crate::scheduler::info::{JobInfo, Overview, TriggerInfo};
use crate::scheduler::job::key::JobKey;
use crate::scheduler::job::spec::JobSpec;
use crate::scheduler::query::{Query, Scope};
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::record::{FailedRun, RunRecord, RunningRun};
use crate::scheduler::run::request::{RunHandle, RunRequest};
use crate::scheduler::trigger::builder::Trigger;

/// Whether a job or trigger is expected to be there already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Put {
    /// If it is, that is a duplicate.
    Add,
    /// If it is not, it is unknown.
    Replace,
}

/// How far the host has come. A store is told of each stage once, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Only jobs that have a service may run.
    #[default]
    Starting,
    /// Every service's `start` has returned: delays count from now.
    Armed,
    /// The host has started: every job may run.
    Open,
    /// No run begins any more. It may follow any stage.
    Stopping,
}

/// Which runs to interrupt.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    Job(JobKey),
    Run(RunId),
}

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Begins to fire triggers and hand runs to the runner, until the host is stopping. The
    /// registry works before this, too.
    async fn start(&self) -> Result;
    fn advance(&self, stage: Stage);
    /// Called when no run is going any more. Makes the last outcomes safe and leaves the cluster.
    async fn close(&self) -> Result;
    /// Ends its tasks and drops users' closures, without I/O. It follows `close`, or stands in for
    /// it when the host is dropped. Look-ups go on working.
    fn abandon(&self);

    /// Adds the job with all its triggers, or nothing. A replacement keeps saved data, history and
    /// pause, and the triggers that it does not name; one that it names with the same timing keeps
    /// its next time.
    async fn put_job(&self, job: JobSpec, put: Put) -> Result;
    /// Removes it with its triggers, history, and the runs that have not begun.
    async fn remove_job(&self, job: &JobKey) -> Result;
    /// This process starts no more runs of the job. A database keeps it, and it may be added again.
    fn withdraw(&self, job: &JobKey);
    /// A replacement keeps the pause, and the next time if its timing is the same.
    async fn put_trigger(&self, job: &JobKey, trigger: Trigger, put: Put) -> Result;
    async fn remove_trigger(&self, job: &JobKey, name: &str) -> Result;
    async fn set_paused(&self, scope: &Scope, paused: bool) -> Result;

    /// Enqueues all or nothing, and gives a handle for each request, in order.
    async fn enqueue(&self, requests: Vec<RunRequest>) -> Result<Vec<RunHandle>>;
    /// Enqueues inside the transaction that the user has open on `link`.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    async fn enqueue_in(
        &self,
        _link: &mut dyn super::sql::db::link::Link,
        requests: &[RunRequest],
    ) -> Result<Vec<RunId>> {
        let problem = "it is not in a database store, so no transaction can enqueue it";
        Err(crate::scheduler::error::SchedulerError::invalid(
            &requests[0].job,
            problem,
        ))
    }
    /// Tries to pass a gate that all nodes share. A caller that is refused will be back within
    /// `retry_in`, and may be kept a turn until then. A process on its own needs no gate.
    async fn try_gate(&self, _gate: &str, _rule: Rule, _retry_in: Duration) -> Result<Passage> {
        Ok(Passage::Through(Hold::alone()))
    }
    /// Interrupts runs that are going, and counts them. An unknown job is an error.
    async fn interrupt(&self, target: Target) -> Result<usize>;
    /// Queues a failed run again, with the same id and its attempts counted from 1.
    async fn retry(&self, run: RunId) -> Result<RunHandle>;
    /// Forgets a failed run.
    async fn discard(&self, run: RunId) -> Result;

    /// In byte order of their keys.
    async fn jobs(&self, query: &Query) -> Result<Vec<JobInfo>>;
    async fn job(&self, job: &JobKey) -> Result<Option<JobInfo>>;
    /// In byte order of their names.
    async fn triggers(&self, job: &JobKey, query: &Query) -> Result<Vec<TriggerInfo>>;
    async fn trigger(&self, job: &JobKey, name: &str) -> Result<Option<TriggerInfo>>;
    /// The last 100 attempts to have ended, at most, newest first.
    async fn history(&self, job: &JobKey) -> Result<Vec<RunRecord>>;
    /// Those with an id below `before`, highest first. `query.after` is not looked at.
    async fn failed_runs(&self, query: &Query, before: Option<RunId>) -> Result<Vec<FailedRun>>;
    /// The runs that other processes have.
    async fn running_elsewhere(&self) -> Result<Vec<RunningRun>> {
        Ok(Vec::new())
    }
    async fn overview(&self) -> Result<Overview>;
}
