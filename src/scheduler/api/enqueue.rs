//! Requesting runs.

use super::run_handle::RunHandle;
use super::setup::Scheduler;
use crate::scheduler::executor::lending::Parent;
use crate::scheduler::model::{RunRequest, SchedulerError};
use crate::scheduler::store::backend::{Backend, Receipt};

/// Checked requests, with the store that holds all their jobs.
type Prepared<'a> = (&'a dyn Backend, Vec<RunRequest>);

/// Requesting runs.
impl Scheduler {
    /// Requests a run, which starts once it is due and the host has started. It is never skipped.
    ///
    /// Once shutdown has begun, a job in memory is refused, since its run would be lost.
    pub async fn enqueue(
        &self,
        request: impl Into<RunRequest>,
    ) -> Result<RunHandle, SchedulerError> {
        Ok(self.enqueue_many([request]).await?.remove(0))
    }

    /// Enqueues all the requests or none, and gives their handles in order. Their jobs must be all
    /// in the database store or all in memory.
    pub async fn enqueue_many(
        &self,
        requests: impl IntoIterator<Item: Into<RunRequest>>,
    ) -> Result<Vec<RunHandle>, SchedulerError> {
        let Some((store, requests)) = self.prepare(requests)? else {
            return Ok(Vec::new());
        };
        let receipts = store.enqueue(requests).await?;
        Ok(receipts.into_iter().map(|it| self.handle(it)).collect())
    }

    /// Enqueues as part of a transaction of your own on the store's database, and gives the runs'
    /// ids in order. They exist if and when it commits. A plain connection will do, if it is inside
    /// a transaction. [`SchedulerError::sqlstate`] tells whether to try the transaction again.
    ///
    /// ```
    /// use hostling::{scheduler::Scheduler, sqlx};
    ///
    /// async fn order(pool: &sqlx::PgPool, jobs: &Scheduler) -> hostling::Result {
    ///     let mut tx = pool.begin().await?;
    ///     sqlx::query("INSERT INTO orders DEFAULT VALUES").execute(&mut *tx).await?;
    ///     jobs.enqueue_in(&mut tx, ["confirm-order"]).await?;
    ///     Ok(tx.commit().await?)
    /// }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped or the database fails, roll the transaction back.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    #[doc(alias("outbox", "transactional enqueue"))]
    pub async fn enqueue_in(
        &self,
        transaction: &mut impl crate::scheduler::store::transaction::StoreTransaction,
        requests: impl IntoIterator<Item: Into<RunRequest>>,
    ) -> Result<Vec<crate::scheduler::model::RunId>, SchedulerError> {
        match self.prepare(requests)? {
            Some((store, requests)) => store.enqueue_in(transaction.connection(), requests).await,
            None => Ok(Vec::new()),
        }
    }

    /// Passes the requests through the hooks and checks them. `None` if there are none.
    fn prepare(
        &self,
        requests: impl IntoIterator<Item: Into<RunRequest>>,
    ) -> Result<Option<Prepared<'_>>, SchedulerError> {
        let hooks = self.engine.executor.registrations.on_enqueue.all();
        let through_hooks = |request| hooks.iter().fold(request, |request, hook| hook(request));
        let mut requests = (requests.into_iter().map(Into::into).map(through_hooks)).peekable();
        let Some(first) = requests.peek().map(|request| request.job.clone()) else {
            return Ok(None);
        };
        let store = self.engine.store_of(&first);
        let is_in_memory = std::ptr::addr_eq(store, &*self.engine.memory);
        let mut prepared = Vec::with_capacity(requests.size_hint().0);
        for mut request in requests {
            let invalid = |problem| SchedulerError::invalid(&request.job, problem);
            request.check().map_err(invalid)?;
            if request.job != first && !std::ptr::addr_eq(store, self.engine.store_of(&request.job))
            {
                return Err(invalid(format!(
                    "it is not in the same store as job {first:?}"
                )));
            }
            let mut earlier = request.after.keys();
            if let Some(run) = earlier.find(|it| it.is_in_memory() != is_in_memory) {
                let problem = format!("it cannot come after run {run}, which is not in its store");
                return Err(invalid(problem));
            }
            if !is_in_memory {
                request.encode_input();
            }
            prepared.push(request);
        }
        Ok(Some((store, prepared)))
    }

    pub(super) fn handle(&self, receipt: Receipt) -> RunHandle {
        RunHandle {
            engine: self.engine.clone(),
            receipt,
            parent: Parent::current().or_else(|| self.parent.clone()),
        }
    }
}
