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

/// How far the host has come. A store is told of each stage once, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HostStage {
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

/// A job to add or replace.
#[derive(Clone)]
pub(crate) struct NewJob {
    pub(crate) definition: JobDefinition,
    /// `None` if it names a registered handler.
    pub(crate) handler: Option<Handler>,
    pub(crate) triggers: Vec<Trigger>,
}

/// A run that a call has made or changed.
#[derive(Clone)]
pub(crate) struct Receipt {
    pub(crate) id: RunId,
    pub(crate) is_duplicate: bool,
    /// In memory, where its outcome will be, however little the store keeps.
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

/// What a command came to for one run.
pub(crate) enum CommandResult {
    Done(Receipt),
    Refused(RunState),
    /// It cannot be retried while that run has its unique key.
    KeyInUse(RunId),
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    /// With no data, attempts or values.
    Summary,
    /// How it ended, and its result.
    Result,
    Full,
}

/// Has the jobs in memory follow the pauses of a database: whether everything is paused, and which
/// groups are.
pub(crate) type PauseMirror = Box<dyn Fn(bool, Vec<String>) + Send + Sync>;

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Begins to fire triggers and offer runs to the executor, until the host is stopping. The
    /// registry works before this, too.
    async fn start(&self) -> Result;
    fn advance(&self, stage: HostStage);
    /// Called when no run is running any more. Makes the last outcomes safe and leaves the cluster.
    async fn close(&self) -> Result;
    /// Ends its tasks and drops users' closures, without I/O. It follows `close`, or stands in for
    /// it when the host is dropped. Look-ups go on working.
    fn abandon(&self);
    /// The attempts that it has started in this process, and that are not settled.
    fn attempts(&self) -> Vec<Arc<Attempt>>;
    fn set_retention(&self, retention: Retention);

    /// Adds the job with all its triggers, or nothing. A replacement keeps saved data, history and
    /// pause, and the triggers that it does not name.
    async fn put_job(&self, job: NewJob, put: Put) -> Result;
    /// Removes it with its triggers, history, and the runs that have not begun.
    async fn remove_job(&self, job: &JobKey) -> Result;
    /// This process starts no more runs of the job. A database keeps it, and it may be added again.
    fn withdraw(&self, job: &JobKey);
    /// A replacement keeps the pause.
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
    /// Gives the command to each run that is listed in the state `only`, and answers in order.
    async fn command(
        &self,
        runs: &[RunId],
        command: Command,
        only: Option<RunState>,
    ) -> Result<Vec<CommandResult>>;
    /// Waits for the run to finish, also while a database is away.
    async fn outcome(&self, run: RunId) -> Result<Outcome>;
    /// Looks once. `None` if it has not finished, or the store cannot say.
    async fn peek_outcome(&self, run: RunId) -> Option<Outcome>;
    /// What earlier attempts have kept with the run. It waits while a database is away.
    async fn values(&self, run: RunId) -> Values;
    /// Commits a value, if the attempt still has its run. It waits while a database is away.
    async fn keep(&self, attempt: &Attempt, value_key: ValueKey, json: String) -> Result;
    /// The runs that it comes after and is given the results of, lowest id first.
    async fn earlier_runs(&self, run: RunId) -> Result<Vec<RunId>>;
    /// Shows this node's waiters to the others for `fresh`, and gives theirs.
    async fn share_waiters(&self, _own: &[Waiter], _fresh: Duration) -> Result<Vec<Waiter>> {
        Ok(Vec::new())
    }
    /// Tries to let up to that many callers pass a gate that all nodes share. If none may, the node
    /// keeps its place in line until `retry_in`. A process on its own needs no gate.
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
    /// Says whether it was absent. One that is there keeps its time.
    async fn add_new_member(&self, set: &str, member: &str, lifetime: Duration) -> Result<bool>;
    /// Says whether it was there.
    async fn remove_member(&self, set: &str, member: &str) -> Result<bool>;
    /// Those whose time is not up, in byte order.
    async fn members(&self, set: &str) -> Result<Vec<String>>;

    /// In byte order of their keys.
    async fn jobs(&self, query: &Query) -> Result<Vec<JobInfo>>;
    async fn job(&self, job: &JobKey) -> Result<Option<JobInfo>>;
    /// Those of the keys that a database has a job with.
    async fn stored_jobs(&self, _keys: &[JobKey]) -> Result<Vec<JobKey>> {
        Ok(Vec::new())
    }
    /// In byte order of their names.
    async fn triggers(&self, job: &JobKey, query: &Query) -> Result<Vec<TriggerInfo>>;
    async fn trigger(&self, job: &JobKey, name: &str) -> Result<Option<TriggerInfo>>;
    /// The last attempts to have ended, newest first.
    async fn history(&self, job: &JobKey) -> Result<Vec<RunRecord>>;
    /// Those with an id below `before`, highest first. `query.after` is not looked at.
    async fn find_runs(&self, query: &Query, before: Option<RunId>) -> Result<Vec<RunId>>;
    /// The same, with no regard to the query's limit.
    async fn count_runs(&self, query: &Query, before: Option<RunId>) -> Result<u64>;
    /// At least those that come first, in any order.
    async fn partitions(&self, query: &Query) -> Result<Vec<PartitionInfo>>;
    /// At least the largest groups of the failed runs with an id below `before`, in any order.
    async fn failures(&self, query: &Query, before: Option<RunId>) -> Result<Vec<FailureGroup>>;
    /// Those of the runs that it has, in the order given.
    async fn runs(&self, runs: &[RunId], detail: Detail) -> Result<Vec<RunInfo>>;
    async fn overview(&self) -> Result<Overview>;
}
