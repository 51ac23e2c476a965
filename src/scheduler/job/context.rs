//! What a job is given when it runs.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::Error;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::key::JobKey;
use crate::scheduler::data::error::DataError;
use crate::scheduler::data::map::JobData;
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::live::{Run, StopReason};

/// One attempt at a run, as the job sees it. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct JobContext {
    pub(crate) run: Arc<Run>,
}

impl JobContext {
    /// The job.
    pub fn job(&self) -> &JobKey {
        &self.run.job().key
    }

    /// The name of the trigger that fired, or `None` if the run was requested.
    pub fn trigger(&self) -> Option<&str> {
        self.run.trigger()
    }

    /// The run. It is the same on every attempt, so it serves as an idempotency key.
    pub fn run_id(&self) -> RunId {
        self.run.ticket.id
    }

    /// The tick that this run is for, or the time it was requested, however late it began.
    pub fn scheduled_at(&self) -> Timestamp {
        self.run.ticket.scheduled_at
    }

    /// Which attempt this is, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.run.ticket.attempt
    }

    /// The job's data, then what earlier runs saved, then the trigger's or request's data, each
    /// laid over the one before, key by key.
    pub fn data(&self) -> JobData {
        let mut data = self.run.job().data();
        data.overlay(&self.run.ticket.data);
        data
    }

    /// Changes one key of the job's data for later runs.
    ///
    /// The change is stored when this attempt ends, however it ends, and outlives a replacement
    /// of the job. Runs that overlap each see the data as it was when they began; give the job a
    /// concurrency limit of 1 if each builds on the last.
    pub fn save(&self, key: impl Into<String>, value: impl Serialize) -> Result<(), DataError> {
        let value = serde_json::to_value(value).map_err(DataError::custom)?;
        self.run.save(key.into(), value)
    }

    /// Adds text to the output that history keeps for this attempt: its last 16 KiB.
    pub fn write_output(&self, text: &str) {
        self.run.write_output(text);
    }

    /// Fires when the run should stop: at shutdown, on timeout, or when it is interrupted.
    ///
    /// A run that gives up should return [`Cancelled`](crate::Cancelled). At shutdown, a database
    /// store then queues it again, while `Ok` says that its work is done.
    pub fn token(&self) -> &CancellationToken {
        self.run.token()
    }

    /// Waits for a timeout or an interrupt, for a job that would rather finish than stop at
    /// shutdown.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn interrupted(&self) {
        self.run.interrupted().await;
    }

    /// Why the token fired, once it has.
    pub fn stop_reason(&self) -> Option<StopReason> {
        Some(self.run.stop()?.reason)
    }

    /// When the run will be dropped, once the token has fired.
    pub fn deadline(&self) -> Option<Instant> {
        Some(self.run.stop()?.deadline)
    }
}
