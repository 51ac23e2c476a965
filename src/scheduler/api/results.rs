//! The results of typed jobs.

use super::runs::READ_BATCH;
use super::setup::Scheduler;
use crate::scheduler::executor::context::JobContext;
use crate::scheduler::model::{JobArgs, Outcome, Result, RunId, RunInfo, SchedulerError};
use crate::scheduler::store::backend::Detail;

impl Scheduler {
    /// Waits for a run of a typed job, as [`outcome`](Self::outcome) does, and gives its result.
    /// Any process may ask, for as long as the store [keeps](crate::scheduler::Retention) the run.
    ///
    /// If it does not succeed, the error is [`SchedulerError::NoResult`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn result<A: JobArgs>(&self, run: RunId) -> Result<A::Output, SchedulerError> {
        match self.outcome(run).await? {
            Outcome::Succeeded => result_in::<A>(self.look_up_result(run).await?),
            outcome => Err(SchedulerError::NoResult(run, outcome)),
        }
    }

    async fn look_up_result(&self, run: RunId) -> Result<RunInfo> {
        let found = self.describe(&[run], Detail::Result).await?.pop();
        found.ok_or(SchedulerError::UnknownRun(run))
    }
}

/// The results of the runs that this run came [after](crate::scheduler::RunRequest::after). The store
/// keeps them until this run has succeeded, been cancelled or been discarded.
impl JobContext {
    /// The result of one of those earlier runs, as [`Scheduler::result`] gives it.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn result_of<A: JobArgs>(&self, run: RunId) -> Result<A::Output, SchedulerError> {
        let scheduler = self.scheduler();
        match scheduler.look_up_result(run).await? {
            info if info.state.is_finished() => result_in::<A>(info),
            _ => scheduler.result::<A>(run).await,
        }
    }

    /// The results of all the earlier runs that are of job `A` and have succeeded, in the order
    /// enqueued. Ticks are left out. It is an error if such a run was pruned before this run was
    /// enqueued, or its job has been removed.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn earlier_results<A: JobArgs>(&self) -> Result<Vec<A::Output>, SchedulerError> {
        let (scheduler, mut results) = (self.scheduler(), Vec::new());
        let store = scheduler.engine.store_of_run(self.run_id());
        for ids in store.earlier_runs(self.run_id()).await?.chunks(READ_BATCH) {
            let mut runs = store
                .runs(ids, Detail::Result)
                .await?
                .into_iter()
                .peekable();
            for &id in ids {
                match runs.next_if(|run| run.id == id) {
                    Some(run) if run.job == A::JOB && run.outcome == Some(Outcome::Succeeded) => {
                        results.push(result_in::<A>(run)?);
                    }
                    // Skipping a pruned result would silently give the caller a wrong total.
                    None if store
                        .peek_outcome(id)
                        .await
                        .is_none_or(|it| it.is_success()) =>
                    {
                        let problem = format!("the result of run {id} is no longer kept");
                        return Err(SchedulerError::invalid(self.job(), problem));
                    }
                    _ => {}
                }
            }
        }
        Ok(results)
    }
}

fn result_in<A: JobArgs>(run: RunInfo) -> Result<A::Output> {
    let invalid = |problem| SchedulerError::invalid(&A::JOB.into(), problem);
    match run.outcome {
        _ if run.job != A::JOB => Err(invalid(format!("run {} is of job {:?}", run.id, run.job))),
        Some(outcome) if !outcome.is_success() => Err(SchedulerError::NoResult(run.id, outcome)),
        _ => serde_json::from_value(run.result.unwrap_or_default()).map_err(|error| {
            invalid(format!(
                "the result of run {} cannot be read: {error}",
                run.id
            ))
        }),
    }
}
