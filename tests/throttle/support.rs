use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::future::join_all;
use hostling::throttle::{Call, Limits, Throttle, ThrottleError};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

pub type Started = JoinHandle<Result<u64, ThrottleError>>;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn since(origin: Instant) -> u64 {
    origin.elapsed().as_millis() as u64
}

pub fn throttle(limits: Limits) -> Throttle {
    Throttle::new(limits).unwrap()
}

/// Spawns a call that runs for `millis`, and gives how long it waited.
pub fn submit(throttle: &Throttle, call: impl Into<Call>, millis: u64) -> Started {
    let (throttle, call, origin) = (throttle.clone(), call.into(), Instant::now());
    tokio::spawn(async move {
        let work = async {
            let waited = since(origin);
            sleep(ms(millis)).await;
            waited
        };
        throttle.run_with(call, work).await
    })
}

pub fn submit_many(throttle: &Throttle, calls: usize) -> Vec<Started> {
    (0..calls)
        .map(|_| submit(throttle, Call::new(), 0))
        .collect()
}

pub async fn waits(calls: impl IntoIterator<Item = Started>) -> Vec<u64> {
    let outcomes = join_all(calls).await.into_iter();
    outcomes.map(|outcome| outcome.unwrap().unwrap()).collect()
}

/// Polls a future once, so that it joins the queue, with a waker that does nothing.
pub fn queued<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    let mut context = Context::from_waker(Waker::noop());
    assert!(future.as_mut().poll(&mut context).is_pending());
    future
}

/// The calls waiting and running.
pub fn counts(throttle: &Throttle) -> (usize, usize) {
    let stats = throttle.stats();
    (stats.waiting, stats.running)
}
