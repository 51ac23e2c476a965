//! A cluster throttle's calls, on a cluster of one.

use std::future::pending;

use hostling::Host;
use hostling::cluster::ClusterThrottle;
use hostling::retry::{Backoff, Retry};
use hostling::throttle::{Call, Limits, Rate, ThrottleError};
use tokio::time::Instant;

use crate::support::{ms, queued, since};

async fn hosted(limits: Limits) -> (Host, ClusterThrottle) {
    let mut host = Host::new();
    let throttle = ClusterThrottle::register(&host.scheduler(), "api", limits).unwrap();
    host.start().await.unwrap();
    (host, throttle)
}

#[tokio::test(start_paused = true)]
async fn timeouts_end_a_wait_and_a_run_and_free_the_place() {
    let (_host, throttle) = hosted(Limits::new().max_concurrency(1)).await;
    let origin = Instant::now();
    let call = Call::new().wait_timeout(ms(100)).run_timeout(ms(300));
    let timed = async || {
        (
            throttle.run_with(call, pending::<()>()).await,
            since(origin),
        )
    };
    let (first, second) = tokio::join!(biased; timed(), timed());
    assert_eq!(first, (Err(ThrottleError::RunTimeout), 300));
    assert_eq!(second, (Err(ThrottleError::WaitTimeout), 100));
    assert_eq!(throttle.run_with(call, async { 7 }).await, Ok(7));
}

#[tokio::test(start_paused = true)]
async fn a_weight_that_the_cluster_would_not_count_is_refused() {
    let (_host, throttle) = hosted(Limits::new().max_concurrency(5)).await;
    let refused = throttle.acquire_with(Call::new().weight(2)).await;
    assert_eq!(refused.unwrap_err(), ThrottleError::TooHeavy);
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_admitted_afresh() {
    let (_host, throttle) = hosted(Limits::new().rate(Rate::per_second(1))).await;
    let origin = Instant::now();
    let retry = Retry::times(2).backoff(Backoff::fixed(ms(10)));
    let attempts = tokio::spawn(async move {
        let attempt = || async { Err::<(), _>(since(origin)) };
        throttle.retry(retry, attempt).await
    });
    assert_eq!(attempts.await.unwrap(), Ok(Err(2000)));
}

#[tokio::test(start_paused = true)]
async fn waiters_are_refused_as_soon_as_the_host_has_stopped() {
    let (host, throttle) = hosted(Limits::new().rate(Rate::per_minute(1))).await;
    throttle.run(async {}).await.unwrap();
    let (origin, waiter) = (Instant::now(), queued(throttle.run(async {})));
    host.stop().await.unwrap();
    assert_eq!(
        (waiter.await, since(origin)),
        (Err(ThrottleError::Stopped), 0)
    );
}
