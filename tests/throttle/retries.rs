use std::future::{pending, ready};

use hostling::retry::{Backoff, Retry};
use hostling::throttle::{Backlog, Call, Limits, ThrottleError};
use tokio::time::Instant;

use crate::support::{ms, since, submit, throttle, waits};

fn twice(backoff: u64) -> Retry {
    Retry::times(2).backoff(Backoff::fixed(ms(backoff)))
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_admitted_afresh_and_the_last_error_comes_back() {
    let throttle = throttle(Limits::new().spacing(ms(1000)));
    let (origin, mut starts) = (Instant::now(), Vec::new());
    let attempt = || {
        starts.push(since(origin));
        ready(Err::<(), _>(starts.len()))
    };
    assert_eq!(throttle.retry(twice(10), attempt).await, Ok(Err(3)));
    assert_eq!(starts, [0, 1000, 2000]);
}

#[tokio::test(start_paused = true)]
async fn backing_off_holds_no_place_and_success_ends_the_attempts() {
    let throttle = throttle(Limits::new().max_concurrency(1));
    let origin = Instant::now();
    let other = submit(&throttle, Call::new(), 0);
    let mut outcomes = [Err("no"), Ok("yes")].into_iter();
    let outcome = throttle.retry(twice(500), || ready(outcomes.next().unwrap()));
    assert_eq!((outcome.await, since(origin)), (Ok(Ok("yes")), 500));
    assert_eq!(waits([other]).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_run_timeout_is_retried_and_a_refusal_is_not() {
    let throttle = throttle(Limits::new());
    let (origin, call) = (Instant::now(), Call::new().run_timeout(ms(100)));
    let retry = || throttle.retry_with(call, twice(10), pending::<Result<(), ()>>);
    assert_eq!(retry().await, Err(ThrottleError::RunTimeout));
    throttle.shutdown(Backlog::Drain).await;
    assert_eq!(retry().await, Err(ThrottleError::Stopped));
    assert_eq!(since(origin), 320);
}
