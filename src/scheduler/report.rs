//! Tells the log and the listeners what happened, in the same words for every store.
//!
//! Errors are logged as string fields, which subscribers quote, so no text can forge a line.

use jiff::Timestamp;

use super::event::{EventKind, Listeners};
use super::job::key::JobKey;
use super::run::live::{Ending, Run};
use super::run::record::Outcome;

const TARGET: &str = "hostling::run";

#[derive(Debug, Default)]
pub(crate) struct Reporter {
    pub(crate) listeners: Listeners,
}

impl Reporter {
    pub(crate) fn scheduled(&self, job: &JobKey, trigger: Option<&str>, at: Timestamp) {
        self.listeners
            .emit(job, trigger, || EventKind::Scheduled { at });
    }

    pub(crate) fn has_no_ticks(&self, job: &JobKey, trigger: &str) {
        let job = job.as_str();
        tracing::warn!(target: TARGET, job, trigger, "the trigger has no tick left, and is dropped");
    }

    /// Only the first tick that a run makes its trigger skip is a warning, or a short interval
    /// would flood the log.
    pub(crate) fn skipped(&self, job: &JobKey, trigger: &str, tick: Timestamp, is_first: bool) {
        self.listeners
            .emit(job, Some(trigger), || EventKind::Skipped { tick });
        let job = job.as_str();
        if is_first {
            tracing::warn!(target: TARGET, job, trigger, %tick, "skipping ticks until the previous run ends");
        } else {
            tracing::debug!(target: TARGET, job, trigger, %tick, "skipped a tick");
        }
    }

    pub(crate) fn misfired(&self, job: &JobKey, trigger: &str, since: Timestamp, runs: usize) {
        self.listeners
            .emit(job, Some(trigger), || EventKind::Misfired { since });
        let job = job.as_str();
        tracing::warn!(target: TARGET, job, trigger, %since, runs, "missed ticks");
    }

    /// Its level is `error` so that whichever lines of a job are shown name the job.
    pub(crate) fn span(&self, run: &Run) -> tracing::Span {
        let (job, id) = (run.job().key.as_str(), run.ticket.id);
        tracing::error_span!(target: TARGET, parent: None, "run", job, %id)
    }

    pub(crate) fn started(&self, run: &Run) {
        self.listeners
            .emit(&run.job().key, run.trigger(), || EventKind::Started {
                run: run.ticket.id,
                attempt: run.ticket.attempt,
                scheduled_at: run.ticket.scheduled_at,
            });
    }

    /// Names the job itself, for subscribers that show no spans.
    pub(crate) fn log_ending(&self, run: &Run, ending: &Ending) {
        let (job, attempt, took) = (run.job().key.as_str(), run.ticket.attempt, ending.duration);
        let error = match &ending.outcome {
            Outcome::Succeeded => return tracing::debug!(target: TARGET, job, ?took, "succeeded"),
            Outcome::Failed(error) => error.as_str(),
            Outcome::TimedOut => "timed out",
            outcome => return tracing::info!(target: TARGET, job, ?took, "{outcome}"),
        };
        match ending.retry_in {
            Some(retry_in) => {
                tracing::warn!(target: TARGET, job, attempt, ?retry_in, error, "failed")
            }
            None => tracing::error!(target: TARGET, job, attempt, error, "failed"),
        }
    }

    pub(crate) fn ended(&self, run: &Run, ending: &Ending) {
        self.listeners.emit(&run.job().key, run.trigger(), || {
            let (record, retry_in) = (run.record(ending), ending.retry_in);
            match &record.outcome {
                Outcome::Succeeded => EventKind::Succeeded(record),
                outcome if outcome.is_failure() => EventKind::Failed { record, retry_in },
                _ => EventKind::Stopped(record),
            }
        });
    }
}
