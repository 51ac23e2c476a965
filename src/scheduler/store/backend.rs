//! What every store does: load, lock, apply and list. What a change should be is decided in `rules`.
//!
//! Arguments have been checked by the time they get here.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::SetOnce;

use crate::scheduler::executor::attempt::Attempt;
use crate::scheduler::executor::context::Handler;
use crate::scheduler::executor::gate::{GateAnswer, GateLimits, GatePermit};
use crate::scheduler::model::{
    FailureGroup, JobDefinition, JobInfo, JobKey, Outcome, Overview, PartitionInfo, Query, Result,
    Retention, RunId, RunInfo, RunRecord, RunRequest, RunState, Scope, Trigger, TriggerInfo,
    ValueKey, Values,
};
use crate::scheduler::rules::command::Command;
use crate::scheduler::rules::deadlock::Waiter;
use crate::scheduler::rules::declare::Put;

/// The host's progress through start-up and shutdown. A store is told of each stage once, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HostStage {
    /// Only jobs that have a service may run.
    #[default]
    Starting,
    /// Every service's `start` has returned: delays count from now.
    Armed,
    /// The host has started: every job may run.
    Open,
    /// No more runs start. This may follow any other stage.
    Stopping,
}

/// A job to add or replace.
#[derive(Clone)]
pub(crate) struct NewJob {
    pub(crate) definition: JobDefinition,
    /// `None` if the job names a registered handler instead.
    pub(crate) handler: Option<Handler>,
    pub(crate) triggers: Vec<Trigger>,
}

/// A run that a call has made or changed.
#[derive(Clone)]
pub(crate) struct Receipt {
    pub(crate) id: RunId,
    pub(crate) is_duplicate: bool,
    /// For a run in memory: receives the outcome, even if the store does not retain the run.
    pub(crate) outcome: Option<Arc<SetOnce<Outcome>>>,
}

impl Receipt {
    pub(crate) fn of(id: RunId) -> Self {
        Self {
            id,
            is_duplicate: false,
            outcome: None,
        }
    }
}

/// The result of a command for one run.
pub(crate) enum CommandResult {
    Done(Receipt),
    Refused(RunState),
    /// The run cannot be retried while this other run, which has the same unique key, is unfinished.
    KeyInUse(RunId),
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    /// With no data, attempts or values.
    Summary,
    /// With the run's outcome and result.
    Result,
    Full,
}

/// A callback that applies a database's pauses to the jobs in memory. Its arguments are whether
/// everything is paused, and which groups are.
pub(crate) type PauseMirror = Box<dyn Fn(bool, Vec<String>) + Send + Sync>;

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Starts firing triggers and offering runs to the executor, until the host is stopping. Jobs and
    /// triggers can also be added and changed before this call.
    async fn start(&self) -> Result;
    fn advance(&self, stage: HostStage);
    /// Called once no run is running. Stores the last outcomes and leaves the cluster.
    async fn close(&self) -> Result;
    /// Ends the store's tasks and drops users' closures, without I/O. Called after `close`, or instead
    /// of it when the host is dropped. Look-ups still work afterwards.
    fn abandon(&self);
    /// The attempts that this store has started in this process, and that are not yet settled.
    fn attempts(&self) -> Vec<Arc<Attempt>>;
    fn set_retention(&self, retention: Retention);

    /// Adds the job with all its triggers, or nothing. A replacement keeps saved data, history and
    /// pause, and the triggers that it does not name.
    async fn put_job(&self, job: NewJob, put: Put) -> Result;
    /// Removes the job with its triggers, its history, and the runs that have not begun.
    async fn remove_job(&self, job: &JobKey) -> Result;
    /// Stops this process starting runs of the job. A database keeps the job, and it may be added again.
    fn withdraw(&self, job: &JobKey);
    /// Replacing a trigger keeps its pause.
    async fn put_trigger(&self, job: &JobKey, trigger: Trigger, put: Put) -> Result;
    async fn remove_trigger(&self, job: &JobKey, name: &str) -> Result;
    async fn set_paused(&self, scope: &Scope, paused: bool) -> Result;

    /// Whether the run is unfinished, and only this process can run its job, once the host has started.
    async fn waits_for_start_up(&self, run: RunId) -> Result<bool>;

    /// Enqueues all or nothing, and answers each request, in order.
    async fn enqueue(&self, requests: Vec<RunRequest>) -> Result<Vec<Receipt>>;
    /// Enqueues inside the transaction that the user has open on `connection`.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    async fn enqueue_in(
        &self,
        _connection: &mut dyn super::db::connection::Connection,
        requests: Vec<RunRequest>,
    ) -> Result<Vec<RunId>> {
        let problem = "it is not in a database store, so no transaction can enqueue it";
        Err(crate::scheduler::model::SchedulerError::invalid(
            &requests[0].job,
            problem,
        ))
    }
    /// Applies the command to each run and answers in order. With `only`, runs in other states are refused.
    async fn command(
        &self,
        runs: &[RunId],
        command: Command,
        only: Option<RunState>,
    ) -> Result<Vec<CommandResult>>;
    /// Waits for the run to finish, even through a database outage.
    async fn outcome(&self, run: RunId) -> Result<Outcome>;
    /// Checks once, without waiting. `None` if the run has not finished, or the store cannot tell.
    async fn peek_outcome(&self, run: RunId) -> Option<Outcome>;
    /// The values that earlier attempts stored with the run. Waits through a database outage.
    async fn values(&self, run: RunId) -> Values;
    /// Commits a value, if the attempt still owns its run. Waits through a database outage.
    async fn keep(&self, attempt: &Attempt, value_key: ValueKey, json: String) -> Result;
    /// The runs that `run` depends on and receives the results of, lowest id first.
    async fn earlier_runs(&self, run: RunId) -> Result<Vec<RunId>>;
    /// Publishes this node's waiters, which stay valid for `fresh`, and returns the other nodes' waiters.
    async fn share_waiters(&self, _own: &[Waiter], _fresh: Duration) -> Result<Vec<Waiter>> {
        Ok(Vec::new())
    }
    /// Tries to admit up to `callers` callers through a gate that all nodes share. If none is
    /// admitted, the node keeps its place in line until `retry_in`. A process on its own needs no
    /// gate.
    async fn try_gate(
        &self,
        _gate: &str,
        _rule: GateLimits,
        _callers: usize,
        _retry_in: Duration,
    ) -> Result<GateAnswer<Vec<GatePermit>>> {
        Ok(GateAnswer::Admitted(vec![GatePermit::alone()]))
    }

    /// Keeps a member in a named set for `lifetime` from now.
    async fn add_member(&self, set: &str, member: &str, lifetime: Duration) -> Result;
    /// Adds a member only if it is absent, and returns whether it was. An existing member keeps its expiry.
    async fn add_new_member(&self, set: &str, member: &str, lifetime: Duration) -> Result<bool>;
    /// Returns whether the member was in the set.
    async fn remove_member(&self, set: &str, member: &str) -> Result<bool>;
    /// The members that have not expired, in byte order.
    async fn members(&self, set: &str) -> Result<Vec<String>>;

    /// In byte order of their keys.
    async fn jobs(&self, query: &Query) -> Result<Vec<JobInfo>>;
    async fn job(&self, job: &JobKey) -> Result<Option<JobInfo>>;
    /// Returns the keys for which a database has a job.
    async fn stored_jobs(&self, _keys: &[JobKey]) -> Result<Vec<JobKey>> {
        Ok(Vec::new())
    }
    /// In byte order of their names.
    async fn triggers(&self, job: &JobKey, query: &Query) -> Result<Vec<TriggerInfo>>;
    async fn trigger(&self, job: &JobKey, name: &str) -> Result<Option<TriggerInfo>>;
    /// The job's most recently ended attempts, newest first.
    async fn history(&self, job: &JobKey) -> Result<Vec<RunRecord>>;
    /// The matching runs with an id below `before`, highest first. `query.after` is ignored.
    async fn find_runs(&self, query: &Query, before: Option<RunId>) -> Result<Vec<RunId>>;
    /// Counts the runs that `find_runs` matches, ignoring the query's limit.
    async fn count_runs(&self, query: &Query, before: Option<RunId>) -> Result<u64>;
    /// At least the matching partitions that sort first in a listing. They may be returned in any order.
    async fn partitions(&self, query: &Query) -> Result<Vec<PartitionInfo>>;
    /// At least the largest groups of the failed runs with an id below `before`, in any order.
    async fn failures(&self, query: &Query, before: Option<RunId>) -> Result<Vec<FailureGroup>>;
    /// Describes the runs in the order given, leaving out any that the store does not have.
    async fn runs(&self, runs: &[RunId], detail: Detail) -> Result<Vec<RunInfo>>;
    async fn overview(&self) -> Result<Overview>;
}
