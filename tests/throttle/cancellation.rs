use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use hostling::throttle::{Call, Limits, Reservoir, ThrottleError};
use tokio::time::{Instant, sleep};

use crate::support::{counts, ms, queued, since, submit, throttle, waits};

#[tokio::test(start_paused = true)]
async fn dropping_a_waiter_frees_its_place_at_once() {
    let throttle = throttle(Limits::new().max_concurrency(2));
    let _held = throttle.acquire().await.unwrap();
    let heavy = queued(throttle.acquire_with(Call::new().weight(2)));
    let light = submit(&throttle, Call::new(), 0);
    sleep(ms(10)).await;
    assert_eq!(counts(&throttle), (2, 1));
    drop(heavy);
    assert_eq!(waits([light]).await, [10]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_dropped_after_its_turn_came_passes_it_on_and_uses_nothing() {
    let throttle = throttle(
        Limits::new()
            .max_concurrency(1)
            .reservoir(Reservoir::new(2)),
    );
    let held = throttle.acquire().await.unwrap();
    let first = queued(throttle.acquire());
    let second = submit(&throttle, Call::new(), 0);
    sleep(ms(10)).await;
    drop(held);
    drop(first);
    assert_eq!(waits([second]).await, [10]);
}

#[tokio::test(start_paused = true)]
async fn dropping_a_running_call_frees_its_place_at_once() {
    let throttle = throttle(Limits::new().max_concurrency(1));
    let running = queued(throttle.run(pending::<()>()));
    assert_eq!(counts(&throttle), (0, 1));
    drop(running);
    assert_eq!(counts(&throttle), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_panic_frees_the_place_even_if_the_future_is_kept() {
    let throttle = throttle(Limits::new().max_concurrency(1));
    let mut call = pin!(throttle.run(async { panic!("on purpose") }));
    assert!(AssertUnwindSafe(&mut call).catch_unwind().await.is_err());
    assert!(throttle.try_acquire().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_wait_timeout_leaves_the_queue_and_does_not_limit_the_run() {
    let throttle = throttle(Limits::new().max_concurrency(1));
    let impatient = Call::new().wait_timeout(ms(100));
    let calls = [50, 500, 0].map(|millis| submit(&throttle, impatient, millis));
    sleep(ms(101)).await;
    assert_eq!(counts(&throttle), (0, 1));
    let [first, second, third] = calls;
    assert_eq!(waits([first, second]).await, [0, 50]);
    assert_eq!(third.await.unwrap(), Err(ThrottleError::WaitTimeout));
}

#[tokio::test(start_paused = true)]
async fn work_that_runs_too_long_is_cancelled() {
    let throttle = throttle(Limits::new().max_concurrency(1));
    let (origin, resource) = (Instant::now(), Arc::new(()));
    let held = Arc::clone(&resource);
    let work = async move {
        let _held = held;
        pending::<()>().await;
    };
    let mut call = pin!(throttle.run_with(Call::new().run_timeout(ms(100)), work));
    assert_eq!((&mut call).await, Err(ThrottleError::RunTimeout));
    assert_eq!((since(origin), Arc::strong_count(&resource)), (100, 1));
    assert_eq!(counts(&throttle), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_permit_outlives_the_handle_and_moves_to_another_thread() {
    let parent = throttle(Limits::new().max_concurrency(1));
    let permit = parent.child(Limits::new()).unwrap().try_acquire().unwrap();
    let next = queued(parent.acquire());
    std::thread::spawn(move || drop(permit)).join().unwrap();
    assert!(next.await.is_ok());
}
