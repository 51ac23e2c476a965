//! Acquires a throttle's permits on behalf of all the runs that use the throttle.
//!
//! A throttle charges its rate when a call is polled. The executor polls only for a run that has a slot,
//! so the rate applies to actual starts, and no run holds a slot while it waits for the throttle.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::attempt::Attempt;
use super::gate::{GateAnswer, GatePermit};
use super::shared::{Executor, ThrottleWait};
use crate::clock::alarm;
use crate::scheduler::model::StopReason;
use crate::scheduler::rules::admit::Admitted;
use crate::throttle::holder::PermitHolder;
use crate::throttle::permit::Permit;

/// How long the executor stays at the front of a throttle's queue when it has no run, or no slot, to use
/// the permit for. The throttle's other callers wait meanwhile.
const KEEP_TURN: Duration = Duration::from_millis(250);

/// A run's permits under its throttle: in this process, and in the cluster.
pub(super) struct ThrottlePermits {
    gate_permit: Option<GatePermit>,
    permit: Permit,
}

/// Runs an attempt that holds `permits`. Releases them if the job's own code waits for the same throttle.
pub(super) async fn run_with<T>(
    permits: &mut Option<ThrottlePermits>,
    attempt: &Attempt,
    work: impl Future<Output = T>,
) -> T {
    let Some(held) = permits else {
        return work.await;
    };
    let holder = PermitHolder::of(&held.permit);
    let mut work = pin!(holder.scope(work));
    tokio::select! {
        biased;
        output = &mut work => return output,
        never = stop_if_lost(held, attempt) => match never {},
        () = holder.blocks_own_call() => {}
    }
    *permits = None;
    attempt.leave_throttle();
    work.await
}

/// If the cluster permit is lost, stops the attempt before the permit goes to another node.
async fn stop_if_lost(permits: &ThrottlePermits, attempt: &Attempt) -> Infallible {
    if let Some(gate_permit) = &permits.gate_permit {
        gate_permit.lost.cancelled().await;
        let deadline = Instant::now() + gate_permit.notice;
        attempt.ask_to_stop(StopReason::Shutdown, deadline);
        alarm::sleep_until(deadline).await;
        attempt.abort();
    }
    std::future::pending().await
}

/// An error fails the attempt. `None` stands for permits that have been given up.
pub(super) type PermitResult = anyhow::Result<Option<ThrottlePermits>>;

/// Asks the throttle for the run's permits. `None` if the run has to wait, and has given up its slot.
pub(super) async fn ask(
    executor: &Arc<Executor>,
    name: &Arc<str>,
    admitted: &Admitted,
) -> Option<PermitResult> {
    let answer = match executor.registrations.throttles.require("throttle", name) {
        Ok(throttle) => {
            let priority = admitted.run.priority;
            let earlier = executor.throttle_waits.lock().remove(name);
            let wait = earlier.filter(|wait| wait.priority <= priority);
            let wait = wait.unwrap_or_else(|| ThrottleWait {
                permit: Box::pin(async move { throttle.acquire_with(priority).await }),
                priority,
                refusals: 0,
                _reopener: None,
            });
            try_acquire(executor, name, admitted, wait).await?
        }
        Err(problem) => Err(anyhow!(problem)),
    };
    executor.change(|state| state.admission.pass(admitted));
    Some(answer)
}

async fn try_acquire(
    executor: &Arc<Executor>,
    name: &Arc<str>,
    admitted: &Admitted,
    mut wait: ThrottleWait,
) -> Option<PermitResult> {
    wait._reopener = None;
    let turn = Arc::new(TurnSignal::default());
    let waker = Waker::from(turn.clone());
    let permit = match wait.permit.as_mut().poll(&mut Context::from_waker(&waker)) {
        Poll::Ready(Ok(permit)) => permit,
        Poll::Ready(Err(error)) => {
            return Some(Err(anyhow!("throttle {name:?} refused the run: {error}")));
        }
        Poll::Pending => {
            let turn_comes = async move { turn.0.notified().await };
            return put_back(executor, name, admitted, wait, turn_comes);
        }
    };
    let mut gate_permit = None;
    if let Some(gate) = executor.registrations.gates.get(name) {
        wait.refusals = wait.refusals.saturating_add(1);
        match gate(wait.refusals).await {
            GateAnswer::Admitted(held) => gate_permit = Some(held),
            GateAnswer::Wait(pause) => {
                wait.permit = Box::pin(std::future::ready(Ok(permit)));
                let pause = alarm::sleep_until(alarm::deadline(Instant::now(), pause));
                return put_back(executor, name, admitted, wait, pause);
            }
        }
    }
    Some(Ok(Some(ThrottlePermits {
        gate_permit,
        permit,
    })))
}

/// Queues the run again. The throttle's runs then wait, holding no slots, until `reopens` resolves.
fn put_back(
    executor: &Arc<Executor>,
    name: &Arc<str>,
    admitted: &Admitted,
    mut wait: ThrottleWait,
    reopens: impl Future<Output = ()> + Send + 'static,
) -> Option<PermitResult> {
    let mut waits = executor.throttle_waits.lock();
    executor.change(|state| state.admission.refuse(admitted));
    let (shared, throttle) = (executor.clone(), name.clone());
    let reopen = move || {
        shared.change(|state| state.admission.reopen(&throttle));
        shared.reconsider();
    };
    let (shared, throttle) = (executor.clone(), name.clone());
    wait._reopener = Some(AbortOnDropHandle::new(tokio::spawn(async move {
        reopens.await;
        reopen();
        sleep(KEEP_TURN).await;
        let _unused = shared.throttle_waits.lock().remove(&throttle);
        // The removed entry may have been a later wait. Dropping it has aborted its own reopening task.
        reopen();
    })));
    let _superseded = waits.insert(name.clone(), wait);
    drop(waits);
    executor.reconsider();
    None
}

#[derive(Default)]
struct TurnSignal(Notify);

impl Wake for TurnSignal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
