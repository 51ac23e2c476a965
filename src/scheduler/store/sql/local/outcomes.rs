//! Waiting for runs to finish, on whichever node they run.
//!
//! However many callers wait, one task asks the database on behalf of all.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use crate::retry::Backoff;
use crate::scheduler::model::{Outcome, Result};
use crate::scheduler::store::db::pool::Pool;
use crate::scheduler::store::sql::tables::outcome;

const POLL: Backoff = Backoff::exponential(Duration::from_millis(5), Duration::from_millis(250));

pub(crate) struct Outcomes {
    pool: Arc<Pool>,
    waiters: Mutex<Waiters>,
    newly_awaited: Notify,
}

/// Orders waits relative to reads of outcomes. An outcome answers only the waits that began before it
/// was read, because a failed run may have been retried in between.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WaitSequence(u64);

#[derive(Default)]
struct Waiters {
    by_run: BTreeMap<(i64, WaitSequence), oneshot::Sender<Option<Outcome>>>,
    now: WaitSequence,
    /// The task that polls the database. It ends when nobody is waiting.
    asker: Option<JoinHandle<()>>,
}

impl Outcomes {
    pub(crate) fn new(pool: &Arc<Pool>) -> Arc<Self> {
        Arc::new(Self {
            pool: pool.clone(),
            waiters: Mutex::default(),
            newly_awaited: Notify::new(),
        })
    }

    /// `None` if the store does not know the run.
    pub(crate) async fn wait(self: &Arc<Self>, run: i64) -> Option<Outcome> {
        struct Wait<'a>(&'a Outcomes, (i64, WaitSequence));
        impl Drop for Wait<'_> {
            fn drop(&mut self) {
                self.0.waiters.lock().by_run.remove(&self.1);
            }
        }
        let (tell, outcome) = oneshot::channel();
        let _wait = {
            let mut waiters = self.waiters.lock();
            let key = (run, waiters.now);
            waiters.now.0 += 1;
            waiters.by_run.insert(key, tell);
            if waiters.asker.as_ref().is_none_or(JoinHandle::is_finished) {
                waiters.asker = Some(tokio::spawn(self.clone().keep_asking()));
            }
            Wait(self, key)
        };
        self.newly_awaited.notify_one();
        outcome.await.ok()?
    }

    pub(crate) fn moment(&self) -> WaitSequence {
        self.waiters.lock().now
    }

    pub(crate) fn announce(
        &self,
        outcomes: Vec<(i64, impl Into<Option<Outcome>>)>,
        read: WaitSequence,
    ) {
        let by_run = &mut self.waiters.lock().by_run;
        for (run, outcome) in outcomes {
            let outcome = outcome.into();
            for (_, tell) in by_run.extract_if((run, WaitSequence(0))..(run, read), |_, _| true) {
                _ = tell.send(outcome.clone());
            }
        }
    }

    /// Polls for outcomes. Runs continue during a database outage, so errors do not end the wait.
    ///
    /// A new wait is polled at once. All waits are polled again after a pause, which grows with their
    /// number, and for as long as no new wait begins.
    async fn keep_asking(self: Arc<Self>) {
        let (mut rounds, mut asked, mut rested) = (0, WaitSequence(0), Instant::now());
        while self.is_awaited() {
            let began = Instant::now();
            let is_all = began >= rested + POLL.delay(rounds);
            let since = if is_all { WaitSequence(0) } else { asked };
            asked = self.moment();
            _ = self.ask(since..asked).await;
            let took = began.elapsed();
            if is_all {
                (rounds, rested) = (rounds + 1, began + took * 5);
            }
            tokio::time::sleep(took.min(POLL.delay(0))).await;
            let pause = timeout_at(rested + POLL.delay(rounds), self.newly_awaited.notified());
            if pause.await.is_ok() {
                rounds = 0;
            }
        }
    }

    fn is_awaited(&self) -> bool {
        let Waiters { by_run, asker, .. } = &mut *self.waiters.lock();
        asker.take_if(|_| by_run.is_empty()).is_none()
    }

    async fn ask(&self, waits: Range<WaitSequence>) -> Result {
        let is_wanted = |&(run, wait): &(i64, _)| waits.contains(&wait).then_some(run);
        let mut runs = Vec::from_iter(self.waiters.lock().by_run.keys().filter_map(is_wanted));
        runs.dedup();
        if runs.is_empty() {
            return Ok(());
        }
        let mut tx = self.pool.quick().await?;
        let found = tx.queue(outcome::find(&runs)).await?;
        tx.commit().await?;
        let ended = outcome::of(found)?.into_iter();
        self.announce(
            ended
                .map(|(run, it)| (run, it.map(|it| it.outcome)))
                .collect(),
            waits.end,
        );
        Ok(())
    }
}
