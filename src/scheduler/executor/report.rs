//! Reports events to the log and to listeners, in the same way for every store.
//!
//! Errors are logged as string fields, which subscribers quote, so no text can forge a line.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::attempt::Attempt;
use super::event::{Event, EventKind, FailureDetails};
use crate::host::error::drop_contained;
use crate::host::listeners::Listeners;
use crate::scheduler::model::{Ending, JobKey, Outcome, Run};

const TARGET: &str = "hostling::run";

#[derive(Debug, Default)]
pub(crate) struct Reporter {
    pub(crate) listeners: Listeners<Event>,
    /// The failure details of events that slow listeners have missed. They hold users' errors, which must
    /// not be dropped under a store's lock, so they are kept until the next failure is reported.
    lost_failures: Mutex<Vec<Arc<FailureDetails>>>,
}

impl Reporter {
    fn send(&self, event: impl Fn() -> Event) {
        self.listeners.emit(event, |lost| {
            if let Some(failure) = lost.failure {
                self.lost_failures.lock().push(failure);
            }
        });
    }

    fn emit(&self, job: &JobKey, trigger: Option<&str>, kind: impl Fn() -> EventKind) {
        self.send(|| event(job, trigger, kind()));
    }

    pub(crate) fn scheduled(&self, job: &JobKey, trigger: Option<&str>, at: Timestamp) {
        self.emit(job, trigger, || EventKind::Scheduled { at });
    }

    pub(crate) fn has_no_ticks(&self, job: &JobKey, trigger: &str) {
        let job = job.as_str();
        tracing::warn!(target: TARGET, job, trigger, "the trigger has no tick left, and is dropped");
    }

    /// Only the first of a trigger's consecutive skipped ticks is logged as a warning. Otherwise a short
    /// interval would flood the log.
    pub(crate) fn skipped(&self, job: &JobKey, trigger: &str, tick: Timestamp, is_first: bool) {
        self.emit(job, Some(trigger), || EventKind::Skipped { tick });
        let job = job.as_str();
        if is_first {
            tracing::warn!(target: TARGET, job, trigger, %tick, "skipping ticks until the previous run ends");
        } else {
            tracing::debug!(target: TARGET, job, trigger, %tick, "skipped a tick");
        }
    }

    pub(crate) fn misfired(&self, job: &JobKey, trigger: &str, since: Timestamp, runs: usize) {
        self.emit(job, Some(trigger), || EventKind::Misfired { since });
        let job = job.as_str();
        tracing::warn!(target: TARGET, job, trigger, %since, runs, "missed ticks");
    }

    /// The span's level is `error`, so that a job's log lines name the job under any level filter.
    pub(super) fn span(&self, attempt: &Attempt) -> tracing::Span {
        let (job, id) = (attempt.job.key.as_str(), attempt.run.id);
        tracing::error_span!(target: TARGET, parent: None, "run", job, %id)
    }

    pub(super) fn started(&self, Attempt { job, run, .. }: &Attempt) {
        self.emit(&job.key, run.trigger(), || EventKind::Started {
            run: run.id,
            attempt: run.attempt,
            scheduled_at: run.scheduled_at,
        });
    }

    /// Logs the error here, because the attempt's outcome will give the stop reason and may omit the
    /// error.
    pub(super) fn erred_while_stopping(&self, error: &str) {
        tracing::info!(target: TARGET, error, "returned an error after it was asked to stop");
    }

    /// Pass a `failure` only while holding no lock, because users' errors are then dropped here.
    pub(crate) fn ended(
        &self,
        job: &JobKey,
        run: &Run,
        ending: &Ending,
        failure: Option<&Arc<FailureDetails>>,
    ) {
        log_ending(job.as_str(), run.attempt, ending);
        self.send(|| {
            let (record, retry_in) = (ending.record(job, run), ending.retry_in);
            let kind = match &record.outcome {
                Outcome::Succeeded => EventKind::Succeeded(record),
                Outcome::Snoozed => EventKind::Snoozed {
                    record,
                    wait: retry_in.unwrap_or_default(),
                },
                outcome if outcome.is_failure() => EventKind::Failed { record, retry_in },
                _ => EventKind::Stopped(record),
            };
            Event {
                failure: failure.cloned(),
                ..event(job, run.trigger(), kind)
            }
        });
        if failure.is_some() {
            let lost = std::mem::take(&mut *self.lost_failures.lock());
            lost.into_iter().for_each(drop_contained);
        }
    }
}

fn event(job: &JobKey, trigger: Option<&str>, kind: EventKind) -> Event {
    Event {
        job: job.clone(),
        trigger: trigger.map(Into::into),
        kind,
        failure: None,
    }
}

/// Each line has its own `job` field, for subscribers that do not show spans.
fn log_ending(job: &str, attempt: u32, ending: &Ending) {
    let took = ending.duration;
    let error = match &ending.outcome {
        Outcome::Succeeded => return tracing::debug!(target: TARGET, job, ?took, "succeeded"),
        Outcome::Snoozed => {
            return tracing::debug!(target: TARGET, job, wait = ?ending.retry_in, "snoozed");
        }
        Outcome::Failed(error) => error.as_str(),
        Outcome::TimedOut => "timed out",
        outcome => return tracing::info!(target: TARGET, job, ?took, "{outcome}"),
    };
    match ending.retry_in {
        Some(retry_in) => tracing::warn!(target: TARGET, job, attempt, ?retry_in, error, "failed"),
        None => tracing::error!(target: TARGET, job, attempt, error, "failed"),
    }
}
