//! Having the enqueues that arrive while others are in flight share one transaction.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use super::call::Call;
use super::enqueue;
use crate::scheduler::model::{Refusal, Result, RunRequest, SchedulerError};
use crate::scheduler::store::backend::Receipt;
use crate::scheduler::store::sql::db::link::failure;
use crate::scheduler::store::sql::local::shared::Shared;

/// With a second, a call seldom waits a whole round trip for its turn. The pool's other connections
/// are left for other calls.
const IN_FLIGHT: usize = 2;
/// A lock that was not free, a deadlock, and a serialization failure. Each leaves nothing done.
const CONFLICTS: [&str; 3] = ["55P03", "40P01", "40001"];

pub(crate) struct Combiner {
    waiting: Mutex<VecDeque<(Call, oneshot::Sender<Reply>)>>,
    turns: Arc<Semaphore>,
}

enum Reply {
    Done(Result<Vec<Receipt>>),
    /// One of the calls has to wait for another transaction, and must not hold up the rest.
    GoAlone(Call),
}

impl Default for Combiner {
    fn default() -> Self {
        Self {
            waiting: Mutex::default(),
            turns: Arc::new(Semaphore::new(IN_FLIGHT)),
        }
    }
}

impl Combiner {
    pub(crate) async fn enqueue(
        &self,
        shared: &Arc<Shared>,
        requests: Vec<RunRequest>,
    ) -> Result<Vec<Receipt>> {
        let mut call = Call::new(requests);
        if call.size <= Call::MAX_SHARED {
            match self.share(shared, call).await? {
                Reply::Done(result) => return result,
                Reply::GoAlone(again) => call = again,
            }
        }
        enqueue::commit(shared, &mut [call]).await?.remove(0)
    }

    async fn share(&self, shared: &Arc<Shared>, call: Call) -> Result<Reply> {
        let (answer, mut reply) = oneshot::channel();
        self.waiting.lock().push_back((call, answer));
        loop {
            let turn = tokio::select! {
                biased;
                reply = &mut reply => return reply.map_err(failure),
                turn = self.turns.clone().acquire_owned() => turn,
            };
            let (calls, answers) = self.take_batch();
            if calls.is_empty() {
                drop(turn);
                return reply.await.map_err(failure);
            }
            // In a task, so that this caller's going away does not affect the others.
            let shared = shared.clone();
            tokio::spawn(async move {
                let _turn = turn;
                for (answer, reply) in answers.into_iter().zip(send(&shared, calls).await) {
                    _ = answer.send(reply);
                }
            });
        }
    }

    fn take_batch(&self) -> (Vec<Call>, Vec<oneshot::Sender<Reply>>) {
        let (mut waiting, mut room) = (self.waiting.lock(), Call::MAX_SHARED);
        let fits = waiting.iter().map_while(|(call, _)| {
            room = room.checked_sub(call.size)?;
            Some(())
        });
        let count = fits.count();
        let batch = waiting.drain(..count);
        batch.filter(|(_, answer)| !answer.is_closed()).unzip()
    }
}

async fn send(shared: &Shared, mut calls: Vec<Call>) -> Vec<Reply> {
    match enqueue::commit_shared(shared, &mut calls).await {
        Ok(results) => results.into_iter().map(Reply::Done).collect(),
        Err(error) if error.sqlstate().is_some_and(|it| CONFLICTS.contains(&it)) => {
            calls.into_iter().map(Reply::GoAlone).collect()
        }
        Err(error) => calls
            .iter()
            .map(|_| Reply::Done(Err(copy(&error))))
            .collect(),
    }
}

fn copy(error: &SchedulerError) -> SchedulerError {
    let message = match error {
        SchedulerError::Store(cause) => cause.to_string(),
        other => other.to_string(),
    };
    let sqlstate = error.sqlstate().map(Into::into);
    failure(Refusal { message, sqlstate })
}
