//! Snapshots of runs.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::id::RunId;
use super::input::Input;
use super::record::{Outcome, RunRecord};
use super::state::{Run, RunState};
use super::values::{Progress, ValueKey};
use crate::scheduler::model::data::map::JobData;
use crate::scheduler::model::job::key::JobKey;
use crate::throttle::priority::Priority;

/// How many attempts [`RunInfo::attempts`] has at most.
pub(crate) const ATTEMPTS_KEPT: usize = 20;
/// How many runs [`RunInfo::after`] has at most.
pub(crate) const EARLIER_LISTED: usize = 100;

/// A run, as it was when it was looked up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RunInfo {
    /// The run.
    pub id: RunId,
    /// Its job.
    pub job: JobKey,
    /// The trigger that started it, or `None` if it was requested.
    pub trigger: Option<String>,
    /// Where it stands.
    pub state: RunState,
    /// Whether it has been cancelled or interrupted, and its attempt has yet to end.
    pub stopping: bool,
    /// Why it has not started, while it is scheduled, blocked or ready.
    pub waiting_for: Option<WaitReason>,
    /// Up to 100 of the runs that it comes after and still waits for, lowest id first. Once it is ready,
    /// that can only be the oldest run of its ordered partition.
    pub after: Vec<RunId>,
    /// A failed run that has to be retried or discarded first: one that it comes after, or the
    /// oldest of its ordered partition.
    pub held_by: Option<RunId>,
    /// Decides whose run goes first when several wait.
    pub priority: Priority,
    /// The partition of its request.
    pub partition: Option<String>,
    /// The data of its trigger or request.
    pub data: JobData,
    /// The meta of its request.
    pub meta: JobData,
    /// The tick, or the time that was requested.
    pub scheduled_at: Timestamp,
    /// When it becomes ready, while it is scheduled.
    pub due_at: Option<Timestamp>,
    /// When its attempt began, while it is running.
    pub started_at: Option<Timestamp>,
    /// The node that is running it, unless that is this process.
    pub node: Option<String>,
    /// The attempt that is next, under way or was its last, counted from 1.
    pub attempt: u32,
    /// Its last 20 attempts that have ended, oldest first.
    pub attempts: Vec<RunRecord>,
    /// What its attempt last reported, while it is running.
    pub progress: Option<Progress>,
    /// The names of the steps that it has completed, in order of their names.
    pub steps: Vec<String>,
    /// What a typed job returned, unless that was `()` or null.
    pub result: Option<Value>,
    /// How it ended, once it has finished.
    pub outcome: Option<Outcome>,
    /// When it finished.
    pub ended_at: Option<Timestamp>,
}

/// Why a run has not started. If there are several reasons, it is the first of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WaitReason {
    /// Its [time](RunInfo::due_at) has not come.
    Time,
    /// A [run that has failed](RunInfo::held_by) has to be retried or discarded first.
    FailedRun,
    /// Other runs have to end first: those that it comes after, or the earlier runs of its trigger
    /// or its ordered partition.
    OtherRuns,
    /// Its job, its group or everything is paused.
    Pause,
    /// No live node has its job's code.
    NoNode,
    /// Its job is at its concurrency limit.
    JobLimit,
    /// Its partition is at its concurrency limit or its rate, or a snooze holds it.
    PartitionLimit,
    /// Its job names a throttle, which has to let it through.
    Throttle,
    /// It starts when its turn comes on a node with a free slot.
    FreeSlot,
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Time => "its time",
            Self::FailedRun => "a failed run to be retried or discarded",
            Self::OtherRuns => "other runs",
            Self::Pause => "a pause to end",
            Self::NoNode => "a node that has its code",
            Self::JobLimit => "its job's limit",
            Self::PartitionLimit => "its partition's limit",
            Self::Throttle => "its throttle",
            Self::FreeSlot => "a free slot",
        })
    }
}

impl RunInfo {
    /// A snapshot of `run`, with the fields that only its store knows left empty.
    pub(crate) fn of(job: &JobKey, run: &Run) -> Self {
        Self {
            id: run.id,
            job: job.clone(),
            trigger: run.trigger().map(Into::into),
            state: run.state,
            stopping: run.cancellation.is_some() && !run.state.is_finished(),
            waiting_for: None,
            after: Vec::new(),
            held_by: None,
            priority: run.priority,
            partition: run.partition().map(Into::into),
            data: JobData::new(),
            meta: JobData::new(),
            scheduled_at: run.scheduled_at,
            due_at: None,
            started_at: None,
            node: None,
            attempt: run.attempt,
            attempts: Vec::new(),
            progress: None,
            steps: Vec::new(),
            result: None,
            outcome: None,
            ended_at: None,
        }
    }

    pub(crate) fn add_input(&mut self, input: Input) {
        (self.data, self.meta) = (input.data, input.meta);
    }

    pub(crate) fn add_value(&mut self, key: &ValueKey, json: &str) {
        match key {
            ValueKey::Step(name) => self.steps.push(name.clone()),
            ValueKey::Result => self.result = serde_json::from_str(json).ok(),
            ValueKey::Checkpoint => {}
        }
    }

    pub(crate) fn into_failed(mut self) -> Option<FailedRun> {
        let is_failed = self.state == RunState::Failed;
        Some(FailedRun {
            last_attempt: self.attempts.pop().filter(|_| is_failed)?,
            data: self.data,
        })
    }

    pub(crate) fn into_running(self) -> Option<RunningRun> {
        Some(RunningRun {
            id: self.id,
            job: self.job,
            trigger: self.trigger,
            attempt: self.attempt,
            started_at: self.started_at?,
            node: self.node,
        })
    }
}

/// A run that failed for good, kept so that it can be tried again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FailedRun {
    /// Its last attempt.
    pub last_attempt: RunRecord,
    /// The data of its trigger or request.
    pub data: JobData,
}

/// A run that is running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RunningRun {
    /// The run.
    pub id: RunId,
    /// Its job.
    pub job: JobKey,
    /// The trigger that started it, or `None` if it was requested.
    pub trigger: Option<String>,
    /// Counted from 1.
    pub attempt: u32,
    /// When the attempt began.
    pub started_at: Timestamp,
    /// The node that is running it, or `None` if this process is.
    pub node: Option<String>,
}
