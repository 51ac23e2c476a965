//! A task that calls services one after another, and can be cut short from outside.
//!
//! One task makes many calls, which is far cheaper than a task for each. The deadline is watched from
//! outside that task, so a call that blocks its thread cannot delay the timeout.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::call::Caller;
use super::error::{Failure, FailureKind, Phase};
use super::node::Node;
use super::record::ServiceState;
use crate::clock::alarm;

/// The longest that a task waits for the previous task to begin, in case the previous one blocks.
const START_ORDER_WAIT: Duration = Duration::from_millis(50);
/// How long an aborted task is given to drop what it holds. A blocked task never does so.
const UNWIND: Duration = Duration::from_millis(20);

/// Makes tasks that run side by side begin their first calls in order.
#[derive(Default)]
pub(super) struct StartOrder {
    from: Option<oneshot::Receiver<()>>,
    /// Dropped to let the next task begin.
    to: Option<oneshot::Sender<()>>,
}

impl StartOrder {
    pub(super) fn sequence() -> impl Iterator<Item = Self> {
        let mut previous = None;
        std::iter::repeat_with(move || {
            let (to, next) = oneshot::channel();
            Self {
                from: previous.replace(next),
                to: Some(to),
            }
        })
    }
}

pub(super) struct CallTask<'a> {
    caller: &'a Caller,
    phase: Phase,
    token: CancellationToken,
    queue: Arc<Mutex<PendingCalls>>,
    task: AbortOnDropHandle<()>,
}

struct PendingCalls {
    waiting: std::vec::IntoIter<Arc<Node>>,
    current: Option<Arc<Node>>,
}

impl<'a> CallTask<'a> {
    pub(super) fn spawn(
        caller: &'a Caller,
        nodes: Vec<Arc<Node>>,
        phase: Phase,
        token: CancellationToken,
        start_order: StartOrder,
    ) -> Self {
        let queue = Arc::new(Mutex::new(PendingCalls {
            waiting: nodes.into_iter(),
            current: None,
        }));
        let calls = make_calls(caller.clone(), queue.clone(), phase, token.clone());
        let patience = Instant::now() + START_ORDER_WAIT;
        let task = tokio::spawn(async move {
            let StartOrder { from, mut to } = start_order;
            if let Some(from) = from {
                tokio::select! {
                    biased;
                    _ = from => {}
                    () = alarm::sleep_until(patience) => {}
                }
            }
            let mut calls = pin!(calls);
            std::future::poll_fn(|cx| {
                let poll = calls.as_mut().poll(cx);
                to.take();
                poll
            })
            .await;
        });
        Self {
            caller,
            phase,
            token,
            queue,
            task: AbortOnDropHandle::new(task),
        }
    }

    /// Waits for the last call, or for `limit`. Returns whether the task finished.
    pub(super) async fn finishes_before(&mut self, limit: impl Future<Output = ()>) -> bool {
        tokio::select! {
            biased;
            _ = &mut self.task => true,
            () = limit => false,
        }
    }

    /// Ends a task that is out of time. The call in flight is reported, has its token fired, and
    /// is aborted if it outlasts `grace`. Returns the services that were not called.
    pub(super) async fn cut_short(mut self, why: &str, grace: Duration) -> Vec<Arc<Node>> {
        let (late, uncalled): (_, Vec<_>) = {
            let mut queue = self.queue.lock();
            (queue.current.clone(), queue.waiting.by_ref().collect())
        };
        if late.is_none() && uncalled.is_empty() {
            return uncalled;
        }
        let failures = &self.caller.failures;
        let late = late.map(|node| {
            let kind = FailureKind::Timeout;
            let failure = Failure::new(node.name(), self.phase, kind, anyhow!("{why}"));
            (failures.push(failure.clone()), failure, node)
        });
        self.token.cancel();
        let Some((position, mut failure, node)) = late else {
            return uncalled;
        };
        if !self.finishes_before(after(grace)).await && node.abandon_call() {
            failure = failures.mark_aborted(position);
            self.task.abort();
            self.finishes_before(after(UNWIND)).await;
        }
        node.note(&self.caller.context, &failure);
        node.record.set_state(ServiceState::Failed);
        uncalled
    }
}

fn after(delay: Duration) -> impl Future<Output = ()> {
    alarm::sleep_until(Instant::now() + delay)
}

async fn make_calls(
    caller: Caller,
    queue: Arc<Mutex<PendingCalls>>,
    phase: Phase,
    token: CancellationToken,
) {
    let is_start = matches!(phase, Phase::Starting | Phase::Start | Phase::Started);
    loop {
        let next = {
            let mut queue = queue.lock();
            let gave_up = is_start && token.is_cancelled();
            queue.current = queue.waiting.next().filter(|_| !gave_up);
            queue.current.clone()
        };
        let Some(node) = next else { return };
        if !caller.call(&node, phase, &token).await && is_start {
            token.cancel();
        }
    }
}
