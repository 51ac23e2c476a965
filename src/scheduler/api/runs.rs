//! Changing and looking up runs.

use super::run_handle::RunHandle;
use super::setup::Scheduler;
use crate::scheduler::model::{
    Cancellation, FailedRun, FailureGroup, JobKey, Outcome, PartitionInfo, Query, RunId, RunInfo,
    RunState, RunningRun, SchedulerError,
};
use crate::scheduler::rules::command::Command;
use crate::scheduler::store::backend::{CommandResult, Detail, Receipt};

const CANCEL: Command = Command::Cancel(Cancellation::Caller);
/// How many runs one transaction changes, when a query finds more.
/// Runs of many partitions are spread over many index pages, and a batch writes each page once.
const BATCH: usize = 4000;
/// How many runs are read at a time. Each may have megabytes of data.
pub(super) const READ_BATCH: usize = 100;

/// Inspecting and changing one run.
impl Scheduler {
    /// One run, for as long as the store [keeps](crate::scheduler::Retention) it. A tick that has
    /// succeeded is only in its job's [history](Self::history).
    ///
    /// ```
    /// use hostling::scheduler::{RunRequest, RunState, Scheduler};
    /// use std::time::Duration;
    ///
    /// async fn remind(scheduler: &Scheduler) -> hostling::Result {
    ///     let request = RunRequest::new("remind").delay(Duration::from_secs(3600));
    ///     let id = scheduler.enqueue(request).await?.id();
    ///     assert_eq!(scheduler.run(id).await?.unwrap().state, RunState::Scheduled);
    ///     scheduler.cancel(id).await?;
    ///     Ok(())
    /// }
    /// ```
    pub async fn run(&self, run: RunId) -> Result<Option<RunInfo>, SchedulerError> {
        Ok(self.describe(&[run], Detail::Full).await?.pop())
    }

    /// Waits for any run to finish, as [`RunHandle::outcome`] does. A database knows how a
    /// requested run ended for at least 3 days; an unknown id is an error.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn outcome(&self, run: RunId) -> Result<Outcome, SchedulerError> {
        self.handle(Receipt::of(run)).outcome().await
    }

    /// Cancels a run, and says whether it had yet to finish.
    ///
    /// A waiting run ends at once. A running one is interrupted wherever it is, and is not retried
    /// or repeated, even if its node dies first.
    pub async fn cancel(&self, run: RunId) -> Result<bool, SchedulerError> {
        match self.command(run, CANCEL, None).await? {
            CommandResult::Unknown => Err(SchedulerError::UnknownRun(run)),
            result => Ok(matches!(result, CommandResult::Done(_))),
        }
    }

    /// Moves a run that is scheduled or ready to `time`, or to now if that has passed.
    pub async fn reschedule(
        &self,
        run: RunId,
        time: impl Into<jiff::Timestamp>,
    ) -> Result<(), SchedulerError> {
        self.move_run(run, Command::Reschedule(time.into())).await
    }

    /// Starts a run that is scheduled or ready now, ahead of others and past a pause. That holds for
    /// one attempt, which still keeps to every limit.
    pub async fn force(&self, run: RunId) -> Result<(), SchedulerError> {
        self.move_run(run, Command::Force).await
    }

    /// [Cancels](Self::cancel) a run if it is running, and says whether it was.
    pub async fn interrupt_run(&self, run: RunId) -> Result<bool, SchedulerError> {
        let result = self.command(run, CANCEL, Some(RunState::Running)).await?;
        Ok(matches!(result, CommandResult::Done(_)))
    }

    /// Queues a failed run again, with the same id and all its retries. While another run with its
    /// unique key is unfinished, the error is [`SchedulerError::KeyInUse`].
    pub async fn retry_failed(&self, run: RunId) -> Result<RunHandle, SchedulerError> {
        match self.command(run, Command::Retry, None).await? {
            CommandResult::Done(receipt) => Ok(self.handle(receipt)),
            CommandResult::KeyInUse(other) => Err(SchedulerError::KeyInUse(run, other)),
            _ => Err(SchedulerError::UnknownRun(run)),
        }
    }

    /// Deletes a failed run.
    pub async fn discard_failed(&self, run: RunId) -> Result<(), SchedulerError> {
        match self.command(run, Command::Discard, None).await? {
            CommandResult::Done(_) => Ok(()),
            _ => Err(SchedulerError::UnknownRun(run)),
        }
    }

    async fn move_run(&self, run: RunId, command: Command) -> Result<(), SchedulerError> {
        match self.command(run, command, None).await? {
            CommandResult::Done(_) => Ok(()),
            CommandResult::Refused(state) => Err(SchedulerError::NotMovable(run, state)),
            _ => Err(SchedulerError::UnknownRun(run)),
        }
    }

    async fn command(
        &self,
        run: RunId,
        command: Command,
        only: Option<RunState>,
    ) -> Result<CommandResult, SchedulerError> {
        let store = self.engine.store_of_run(run);
        let result = store.command(&[run], command, only).await?.pop();
        Ok(result.unwrap_or(CommandResult::Unknown))
    }
}

/// All the runs that a query finds.
///
/// The methods that change runs return how many they changed. They work in batches of 4,000, so if a
/// call fails or is dropped, some runs may have been changed.
impl Scheduler {
    /// Runs, highest id first.
    pub async fn runs(&self, query: Query) -> Result<Vec<RunInfo>, SchedulerError> {
        self.describe(&self.find(&query).await?, Detail::Full).await
    }

    /// How many runs the query finds.
    pub async fn count_runs(&self, query: Query) -> Result<u64, SchedulerError> {
        let (before, mut count) = (query.before_run()?, 0);
        for store in self.engine.stores() {
            count += store.count_runs(&query, before).await?;
        }
        Ok(count.min(query.max_items() as u64))
    }

    /// The partitions of the jobs that the query finds: those that are held, and then the busiest.
    /// It counts every ready run that has a partition.
    pub async fn partitions(&self, query: Query) -> Result<Vec<PartitionInfo>, SchedulerError> {
        let mut partitions = Vec::new();
        for store in self.engine.stores() {
            partitions.extend(store.partitions(&query).await?);
        }
        PartitionInfo::sort(&mut partitions, query.max_items());
        Ok(partitions)
    }

    /// The failed runs by job and error, the largest group first. The query's limit counts groups.
    pub async fn failures(&self, query: Query) -> Result<Vec<FailureGroup>, SchedulerError> {
        let Some(query) = query.within(RunState::Failed) else {
            return Ok(Vec::new());
        };
        let (before, mut groups) = (query.before_run()?, Vec::new());
        for store in self.engine.stores() {
            groups.extend(store.failures(&query, before).await?);
        }
        FailureGroup::sort(&mut groups, query.max_items());
        Ok(groups)
    }

    /// [Moves](Self::reschedule) those that are scheduled or ready.
    pub async fn reschedule_all(
        &self,
        query: Query,
        time: impl Into<jiff::Timestamp>,
    ) -> Result<usize, SchedulerError> {
        (self.command_all(Some(query), Command::Reschedule(time.into()))).await
    }

    /// [Forces](Self::force) those that are scheduled or ready.
    pub async fn force_all(&self, query: Query) -> Result<usize, SchedulerError> {
        self.command_all(Some(query), Command::Force).await
    }

    /// [Cancels](Self::cancel) those that have not finished.
    pub async fn cancel_all(&self, query: Query) -> Result<usize, SchedulerError> {
        self.command_all(Some(query), CANCEL).await
    }

    /// [Retries](Self::retry_failed) those that have failed, oldest first. It skips a run whose unique
    /// key is in use, even by a run that this call has just retried.
    pub async fn retry_all(&self, query: Query) -> Result<usize, SchedulerError> {
        (self.command_all(query.within(RunState::Failed), Command::Retry)).await
    }

    /// [Discards](Self::discard_failed) those that have failed.
    pub async fn discard_all(&self, query: Query) -> Result<usize, SchedulerError> {
        (self.command_all(query.within(RunState::Failed), Command::Discard)).await
    }

    /// [Cancels](Self::cancel) a job's runs that are running.
    pub async fn interrupt_job(&self, job: impl Into<JobKey>) -> Result<usize, SchedulerError> {
        let job = job.into();
        let running = Query::all().job(&job).state(RunState::Running);
        match self.cancel_all(running).await? {
            0 if self.job(&job).await?.is_none() => Err(SchedulerError::UnknownJob(job)),
            count => Ok(count),
        }
    }

    /// Runs that are running, here and on other nodes, lowest id first.
    pub async fn running_runs(&self, query: Query) -> Result<Vec<RunningRun>, SchedulerError> {
        let (after, most) = (query.after_run()?, query.max_items());
        let Some(mut all) = query.within(RunState::Running) else {
            return Ok(Vec::new());
        };
        (all.after, all.limit) = (None, None);
        let ids = self.find(&all).await?.into_iter().rev();
        let ids = Vec::from_iter(ids.filter(|&id| Some(id) > after).take(most));
        let runs = self.describe(&ids, Detail::Summary).await?;
        Ok(runs.into_iter().filter_map(RunInfo::into_running).collect())
    }

    /// Runs that failed and have no retries left, highest id first.
    #[doc(alias("dead letter", "dlq"))]
    pub async fn failed_runs(&self, query: Query) -> Result<Vec<FailedRun>, SchedulerError> {
        let Some(query) = query.within(RunState::Failed) else {
            return Ok(Vec::new());
        };
        let runs = self.runs(query).await?;
        Ok(runs.into_iter().filter_map(RunInfo::into_failed).collect())
    }

    /// The ids that the query finds, highest first, which puts runs in memory first.
    pub(super) async fn find(&self, query: &Query) -> Result<Vec<RunId>, SchedulerError> {
        let (before, mut ids) = (query.before_run()?, Vec::new());
        for store in self.engine.stores().rev() {
            ids.extend(store.find_runs(query, before).await?);
        }
        ids.truncate(query.max_items());
        Ok(ids)
    }

    pub(super) async fn describe(
        &self,
        ids: &[RunId],
        detail: Detail,
    ) -> Result<Vec<RunInfo>, SchedulerError> {
        let mut runs = Vec::with_capacity(ids.len());
        for batch in batches(ids, READ_BATCH) {
            let store = self.engine.store_of_run(batch[0]);
            runs.extend(store.runs(batch, detail).await?);
        }
        Ok(runs)
    }

    async fn command_all(
        &self,
        query: Option<Query>,
        command: Command,
    ) -> Result<usize, SchedulerError> {
        let Some(query) = query else { return Ok(0) };
        let (mut ids, mut count) = (self.find(&query).await?, 0);
        // Runs start oldest first, so they must be queued in that order. Cancelling goes newest
        // first, so that it never lets a run start that is still to be cancelled.
        if !matches!(command, CANCEL | Command::Discard) {
            ids.reverse();
        }
        for batch in batches(&ids, BATCH) {
            let store = self.engine.store_of_run(batch[0]);
            let results = store.command(batch, command, query.state).await?;
            count += (results
                .iter()
                .filter(|it| matches!(it, CommandResult::Done(_))))
            .count();
        }
        Ok(count)
    }
}

/// Splits `ids` into batches of at most `size`, each within one store.
fn batches(ids: &[RunId], size: usize) -> Vec<&[RunId]> {
    let by_store = ids.chunk_by(|a, b| a.is_in_memory() == b.is_in_memory());
    by_store.flat_map(|ids| ids.chunks(size)).collect()
}
