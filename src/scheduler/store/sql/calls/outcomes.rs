//! Waiting for runs to end, on whichever node they run.
//!
//! However many callers wait, one of them at a time asks the database on behalf of all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::Instant;

use crate::retry::Backoff;
use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::record::Outcome;
use crate::scheduler::run::request::OutcomeSource;
use crate::scheduler::store::sql::db::pool::Pool;
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::tables::codec::decode;
use crate::scheduler::store::sql::tables::lane;
use crate::scheduler::store::sql::tables::run::OUTCOME_LIFETIME;

const POLL: Backoff = Backoff::exponential(Duration::from_millis(5), Duration::from_millis(250));

pub(crate) struct Outcomes {
    pool: Arc<Pool>,
    awaited: Mutex<HashMap<i64, Arc<Awaited>>>,
    asking: tokio::sync::Mutex<()>,
    newly_awaited: Notify,
}

struct Awaited {
    job: i64,
    /// When the run was last known to be unfinished, or lately finished.
    seen: Mutex<jiff::Timestamp>,
    /// `None` if it ended too long ago to tell.
    outcome: SetOnce<Option<Outcome>>,
}

/// Follows the runs of one job that one call enqueued.
pub(super) struct Follower {
    pub(super) outcomes: Arc<Outcomes>,
    pub(super) job: i64,
    pub(super) since: jiff::Timestamp,
}

#[async_trait]
impl OutcomeSource for Follower {
    async fn outcome(&self, run: RunId) -> Result<Outcome> {
        let wait = Wait::begin(self, run.number() as i64);
        tokio::select! {
            biased;
            outcome = wait.awaited.outcome.wait() => {
                outcome.clone().ok_or(SchedulerError::UnknownRun(run))
            }
            never = self.outcomes.keep_asking() => match never {},
        }
    }

    async fn outcome_so_far(&self, run: RunId) -> Option<Outcome> {
        let wait = Wait::begin(self, run.number() as i64);
        let round = Round(HashMap::from_iter([(wait.id, wait.awaited.clone())]));
        round.ask(self.outcomes.pool.clone()).await.ok()?;
        wait.awaited.outcome.get()?.clone()
    }
}

/// One caller's interest in a run.
struct Wait<'a> {
    outcomes: &'a Outcomes,
    id: i64,
    awaited: Arc<Awaited>,
}

impl<'a> Wait<'a> {
    fn begin(follower: &'a Follower, id: i64) -> Self {
        let outcomes = &*follower.outcomes;
        let new = || {
            Arc::new(Awaited {
                job: follower.job,
                seen: Mutex::new(follower.since),
                outcome: SetOnce::new(),
            })
        };
        let awaited = (outcomes.awaited.lock().entry(id).or_insert_with(new)).clone();
        outcomes.newly_awaited.notify_one();
        Self {
            outcomes,
            id,
            awaited,
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut all = self.outcomes.awaited.lock();
        let is_listed = (all.get(&self.id)).is_some_and(|it| Arc::ptr_eq(it, &self.awaited));
        if is_listed && Arc::strong_count(&self.awaited) == 2 {
            all.remove(&self.id);
        }
    }
}

impl Outcomes {
    pub(crate) fn new(pool: &Arc<Pool>) -> Self {
        Self {
            pool: pool.clone(),
            awaited: Mutex::default(),
            asking: tokio::sync::Mutex::new(()),
            newly_awaited: Notify::new(),
        }
    }

    /// Passes on outcomes that this process has committed.
    pub(crate) fn announce(&self, outcomes: &[(i64, Outcome)]) {
        let mut all = self.awaited.lock();
        for (id, outcome) in outcomes {
            if let Some(awaited) = all.remove(id) {
                _ = awaited.outcome.set(Some(outcome.clone()));
            }
        }
    }

    /// For a run that is being tried again: later callers must not be given its old outcome.
    pub(super) fn forget(&self, id: i64) {
        let mut all = self.awaited.lock();
        if all.get(&id).is_some_and(|it| it.outcome.initialized()) {
            all.remove(&id);
        }
    }

    /// The runs go on while the database is away, so the wait does too.
    async fn keep_asking(&self) -> std::convert::Infallible {
        let _asking = self.asking.lock().await;
        let mut rounds = 0;
        loop {
            let began = Instant::now();
            // In a task, so that the caller's own outcome does not cut the round short for others.
            let round = Round(self.awaited.lock().clone());
            _ = tokio::spawn(round.ask(self.pool.clone())).await;
            (self.awaited.lock()).retain(|_, awaited| !awaited.outcome.initialized());
            tokio::time::sleep(began.elapsed() * 4).await;
            rounds += 1;
            let pause = tokio::time::timeout(POLL.delay(rounds), self.newly_awaited.notified());
            if pause.await.is_ok() {
                rounds = 0;
            }
        }
    }
}

struct Round(HashMap<i64, Arc<Awaited>>);

impl Round {
    async fn ask(self, pool: Arc<Pool>) -> Result {
        let mut by_job = BTreeMap::<i64, Vec<i64>>::new();
        for (&id, awaited) in self.0.iter().filter(|(_, it)| !it.outcome.initialized()) {
            by_job.entry(awaited.job).or_default().push(id);
        }
        let mut tx = pool.work().await?;
        let (mut ended, mut notes) = (Vec::new(), HashMap::default());
        for (job, mut ids) in by_job {
            // One statement, so that a run which moves meanwhile is seen in one of its places.
            let find = sql(
                "SELECT id, NULL FROM hostling_run WHERE lane IN $1 AND id IN $2
                UNION ALL SELECT id, NULL FROM hostling_run WHERE lane > $3 AND job_id = $4
                UNION ALL SELECT run_id, outcome FROM hostling_outcome WHERE run_id IN $2",
            );
            let find = find.list(lane::waiting(job)).list(ids.iter().copied());
            let mut unfinished = HashSet::default();
            for mut row in tx.rows(find.bind(lane::CLAIMED).bind(job)).await? {
                match (row.int(), row.maybe_text()) {
                    (id, Some(note)) => _ = notes.insert(id, note),
                    (id, None) => _ = unfinished.insert(id),
                }
            }
            ended.extend(ids.extract_if(.., |id| !unfinished.contains(id)));
            (ids.iter()).for_each(|id| *self.0[id].seen.lock() = tx.now);
        }
        let now = tx.now;
        tx.commit().await?;
        for id in ended {
            let awaited = &self.0[&id];
            let unseen_for = awaited.seen.lock().duration_until(now).unsigned_abs();
            // A duplicate's run may have ended a day before its handle was made.
            let would_be_noted = unseen_for < OUTCOME_LIFETIME / 2;
            _ = awaited.outcome.set(match notes.get(&id) {
                Some(note) => decode(note).ok(),
                None => would_be_noted.then_some(Outcome::Succeeded),
            });
        }
        Ok(())
    }
}
