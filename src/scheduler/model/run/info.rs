//! Snapshots of runs.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::id::RunId;
use super::record::{Outcome, RunRecord};
use super::state::{Run, RunState};
use crate::scheduler::model::data::map::JobData;
use crate::scheduler::model::job::key::JobKey;
use crate::throttle::priority::Priority;

/// How many attempts [`RunInfo::attempts`] has at most.
pub(crate) const ATTEMPTS_KEPT: usize = 20;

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
    /// Why it has not started, while it is scheduled, blocked or ready.
    pub waiting_for: Option<WaitReason>,
    /// Decides whose run goes first when several wait.
    pub priority: Priority,
    /// The data of its trigger or request.
    pub data: JobData,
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
    /// Other runs have to end first.
    OtherRuns,
    /// Its job, its group or everything is paused.
    Pause,
    /// No live node has its job's code.
    NoNode,
    /// Its job is at its concurrency limit.
    JobLimit,
    /// Its job names a throttle, which has to let it through.
    Throttle,
    /// It starts when its turn comes on a node with a free place.
    FreePlace,
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Time => "its time",
            Self::OtherRuns => "other runs",
            Self::Pause => "a pause to end",
            Self::NoNode => "a node that has its code",
            Self::JobLimit => "its job's limit",
            Self::Throttle => "its throttle",
            Self::FreePlace => "a free place",
        })
    }
}

impl RunInfo {
    /// The run, with none of what only its store knows.
    pub(crate) fn of(job: &JobKey, run: &Run) -> Self {
        Self {
            id: run.id,
            job: job.clone(),
            trigger: run.trigger().map(Into::into),
            state: run.state,
            waiting_for: None,
            priority: run.priority,
            data: JobData::new(),
            scheduled_at: run.scheduled_at,
            due_at: None,
            started_at: None,
            node: None,
            attempt: run.attempt,
            attempts: Vec::new(),
            outcome: None,
            ended_at: None,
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
    /// The node that has it, or `None` if this process does.
    pub node: Option<String>,
}
