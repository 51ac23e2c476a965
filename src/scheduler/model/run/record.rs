//! How runs ended.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::RunId;
use crate::scheduler::model::job::key::JobKey;

/// How many characters an [`Outcome::signature`] has at most.
pub(crate) const SIGNATURE_LENGTH: usize = 300;

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", content = "error", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// The job returned `Ok`.
    Succeeded,
    /// The job returned an error or panicked. The text has the whole chain of causes, up to 8 KiB.
    Failed(String),
    /// The job's timeout passed, whatever it returned afterwards.
    TimedOut,
    /// It was interrupted or cancelled while it ran, or replaced by the next tick.
    Interrupted,
    /// The veto hook kept it from starting.
    Vetoed,
    /// Shutdown cut it off, or the run was cancelled or its job removed while it waited.
    Cancelled,
    /// The job returned a [`Snooze`](crate::scheduler::Snooze). A run never finishes this way.
    Snoozed,
}

impl Outcome {
    /// Whether it is [`Succeeded`](Self::Succeeded).
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Succeeded)
    }

    /// Whether it failed or timed out: the outcomes that are retried.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::TimedOut)
    }

    /// The key that failures are grouped by: a prefix of the outcome's JSON, which SQL can compute too.
    pub(crate) fn signature(&self) -> String {
        let json = serde_json::to_string(self).unwrap_or_default();
        json.chars().take(SIGNATURE_LENGTH).collect()
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Failed(error) => error.len(),
            _ => 0,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded => f.write_str("succeeded"),
            Self::Failed(error) => write!(f, "failed: {error}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Interrupted => f.write_str("interrupted"),
            Self::Vetoed => f.write_str("vetoed"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::Snoozed => f.write_str("snoozed"),
        }
    }
}

/// One attempt at a run, as history keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RunRecord {
    /// The run.
    pub id: RunId,
    /// Its job.
    pub job: JobKey,
    /// The trigger that started it, or `None` if it was requested.
    pub trigger: Option<String>,
    /// Counted from 1.
    pub attempt: u32,
    /// The tick, or the time that was requested.
    pub scheduled_at: Timestamp,
    /// When the attempt began.
    pub started_at: Timestamp,
    /// How long it took.
    #[serde(rename = "duration_seconds", with = "crate::clock::seconds")]
    pub duration: Duration,
    /// How it ended.
    pub outcome: Outcome,
    /// The last 16 KiB that the job wrote with `JobContext::write_output`.
    pub output: String,
}

impl RunRecord {
    /// The most of an attempt's output that is kept, in bytes.
    pub(crate) const MAX_OUTPUT: usize = 16 << 10;

    /// Whether the output has reached the size limit, so that its start may be missing.
    pub fn is_output_cut(&self) -> bool {
        // The cut does not split a character.
        self.output.len() + char::MAX.len_utf8() > Self::MAX_OUTPUT
    }

    /// The bytes that its error and output take.
    pub(crate) fn bytes(&self) -> usize {
        self.outcome.bytes() + self.output.len()
    }
}
