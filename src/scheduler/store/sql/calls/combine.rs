//! Combining the enqueues that arrive while others are in flight into one transaction.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, oneshot};
use tokio::time::{Instant, sleep};

use super::call::EnqueueCall;
use super::enqueue;
use crate::retry::Backoff;
use crate::scheduler::model::{Refusal, Result, RunRequest, SchedulerError};
use crate::scheduler::store::backend::Receipt;
use crate::scheduler::store::db::connection::LOCK_TIMEOUT;
use crate::scheduler::store::db::error::failure;
use crate::scheduler::store::sql::local::shared::SharedStore;

/// How many batches may be in flight. With two, a call seldom waits a whole round trip to be sent. The
/// pool's remaining connections are left for other calls.
const IN_FLIGHT: usize = 2;
/// How long a batch waits for a key that another transaction has locked. The next is for a lone call.
const KEY_WAIT: Duration = Duration::from_millis(100);
const KEY_WAIT_ALONE: Duration = Duration::from_millis(5);
/// The SQLSTATEs of a lock timeout and a deadlock. After either, nothing has been written.
const CONFLICTS: [&str; 2] = ["55P03", "40P01"];
/// A serialisation failure, where the default isolation is stricter than a lone statement needs.
const NOT_SERIALIZABLE: &str = "40001";
const RETRY: Backoff = Backoff::exponential(Duration::from_millis(10), Duration::from_secs(1));

/// Calls that depend on other runs take several round trips, so they are batched apart from the rest.
#[derive(Default)]
pub(crate) struct Enqueues([Arc<Combiner>; 2]);

impl Enqueues {
    pub(crate) async fn enqueue(
        &self,
        shared: &Arc<SharedStore>,
        requests: Vec<RunRequest>,
    ) -> Result<Vec<Receipt>> {
        let call = EnqueueCall::new(requests);
        match call.size {
            ..=EnqueueCall::MAX_SHARED => {
                self.0[usize::from(call.is_independent())]
                    .enqueue(shared, call)
                    .await
            }
            _ => enqueue::commit(shared, &[call], LOCK_TIMEOUT)
                .await?
                .remove(0),
        }
    }
}

#[derive(Default)]
struct Combiner {
    /// Also held while taking or releasing a lock in `sending`, so that no call is left without a task
    /// to send it.
    waiting: Mutex<VecDeque<(EnqueueCall, oneshot::Sender<CallResult>)>>,
    sending: [Arc<tokio::sync::Mutex<()>>; IN_FLIGHT],
    /// Makes the calls that wait for locked keys retry one at a time, so they use only one connection.
    retrying: tokio::sync::Mutex<()>,
}

enum CallResult {
    Done(Result<Vec<Receipt>>),
    /// The batch conflicted with another transaction. Each call retries alone, so as not to delay the rest.
    GoAlone(EnqueueCall),
}

impl Combiner {
    async fn enqueue(
        self: &Arc<Self>,
        shared: &Arc<SharedStore>,
        call: EnqueueCall,
    ) -> Result<Vec<Receipt>> {
        let give_up = Instant::now() + LOCK_TIMEOUT;
        let (answer, reply) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            waiting.push_back((call, answer));
            // Send from a separate task, so that no caller depends on another's future being polled.
            if let Some(lock) = self
                .sending
                .iter()
                .find_map(|it| it.clone().try_lock_owned().ok())
            {
                tokio::spawn(self.clone().keep_sending(shared.clone(), lock));
            }
        }
        match reply.await.map_err(failure)? {
            CallResult::Done(result) => result,
            CallResult::GoAlone(call) => go_alone(shared, &self.retrying, call, give_up).await,
        }
    }

    async fn keep_sending(self: Arc<Self>, shared: Arc<SharedStore>, lock: OwnedMutexGuard<()>) {
        let mut lock = Some(lock);
        while let Some((calls, answers)) = self.take_batch(&mut lock) {
            for (answer, reply) in answers.into_iter().zip(send(&shared, calls).await) {
                _ = answer.send(reply);
            }
            // Lets callers that enqueue again at once join the same next batch.
            tokio::task::yield_now().await;
        }
    }

    /// Takes the next batch of calls. If none is waiting, releases `lock` instead.
    fn take_batch(
        &self,
        lock: &mut Option<OwnedMutexGuard<()>>,
    ) -> Option<(Vec<EnqueueCall>, Vec<oneshot::Sender<CallResult>>)> {
        let (mut waiting, mut room) = (self.waiting.lock(), EnqueueCall::MAX_SHARED);
        while waiting
            .pop_front_if(|(_, answer)| answer.is_closed())
            .is_some()
        {}
        let fits = waiting.iter().map_while(|(call, _)| {
            room = room.checked_sub(call.size)?;
            Some(())
        });
        match fits.count() {
            0 => lock.take().and(None),
            count => Some(waiting.drain(..count).unzip()),
        }
    }
}

async fn send(shared: &SharedStore, calls: Vec<EnqueueCall>) -> Vec<CallResult> {
    let is_conflict = |code| CONFLICTS.contains(&code) || code == NOT_SERIALIZABLE;
    match enqueue::commit_shared(shared, &calls, KEY_WAIT).await {
        Ok(results) => results.into_iter().map(CallResult::Done).collect(),
        Err(error) if error.sqlstate().is_some_and(is_conflict) => {
            calls.into_iter().map(CallResult::GoAlone).collect()
        }
        Err(error) => calls
            .iter()
            .map(|_| CallResult::Done(Err(copy(&error))))
            .collect(),
    }
}

/// Retries one call by itself. It holds no connection while it sleeps between tries.
async fn go_alone(
    shared: &SharedStore,
    retrying: &tokio::sync::Mutex<()>,
    call: EnqueueCall,
    give_up: Instant,
) -> Result<Vec<Receipt>> {
    let (calls, mut tries) = (&[call], 0);
    while Instant::now() < give_up {
        let lock = OptionFuture::from((tries > 0).then(|| retrying.lock())).await;
        let result = enqueue::commit_shared(shared, calls, KEY_WAIT_ALONE).await;
        drop(lock);
        match result {
            Err(error) if error.sqlstate() == Some(NOT_SERIALIZABLE) => {
                return enqueue::commit(shared, calls, LOCK_TIMEOUT)
                    .await?
                    .remove(0);
            }
            Err(error) if error.sqlstate().is_some_and(|it| CONFLICTS.contains(&it)) => tries += 1,
            result => return result?.remove(0),
        }
        sleep(RETRY.delay(tries)).await;
    }
    Err(failure(Refusal {
        message: format!("another transaction has held a lock for {LOCK_TIMEOUT:?}"),
        sqlstate: Some(CONFLICTS[0].into()),
    }))
}

fn copy(error: &SchedulerError) -> SchedulerError {
    let message = match error {
        SchedulerError::Store(cause) => cause.to_string(),
        other => other.to_string(),
    };
    let sqlstate = error.sqlstate().map(Into::into);
    failure(Refusal { message, sqlstate })
}
