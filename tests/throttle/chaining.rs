use hostling::throttle::{Backlog, Call, Limits, Overflow, Reservoir, ThrottleError};
use tokio::time::sleep;

use crate::support::{counts, ms, queued, submit, submit_many, throttle, waits};

#[tokio::test(start_paused = true)]
async fn waiting_on_a_parent_does_not_bunch_starts_inside_the_childs_spacing() {
    let parent = throttle(Limits::new());
    let child = parent.child(Limits::new().spacing(ms(100))).unwrap();
    parent.pause_for(ms(1000));
    assert_eq!(waits(submit_many(&child, 3)).await, [1000, 1100, 1200]);
}

#[tokio::test(start_paused = true)]
async fn every_ancestor_limits_a_call() {
    let top = throttle(Limits::new().window(3, ms(1000)));
    let middle = top.child(Limits::new().spacing(ms(10))).unwrap();
    let bottom = middle.child(Limits::new().max_concurrency(2)).unwrap();
    let calls = [100; 4].map(|millis| submit(&bottom, Call::new(), millis));
    assert_eq!(waits(calls).await, [0, 10, 100, 1000]);
    assert_eq!([&top, &middle, &bottom].map(counts), [(0, 0); 3]);
}

#[tokio::test(start_paused = true)]
async fn pausing_a_child_holds_back_calls_that_already_wait_in_the_parent() {
    let parent = throttle(Limits::new().max_concurrency(1));
    let child = parent.child(Limits::new()).unwrap();
    let calls = [(&parent, 100), (&child, 0), (&parent, 0)];
    let calls = calls.map(|(throttle, millis)| submit(throttle, Call::new(), millis));
    sleep(ms(50)).await;
    child.pause_for(ms(500));
    assert_eq!(waits(calls).await, [0, 550, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_parent_refuses_costs_the_child_nothing() {
    let parent = throttle(
        Limits::new()
            .max_concurrency(1)
            .queue(0, Overflow::RefuseNew),
    );
    let child = (parent.child(Limits::new().reservoir(Reservoir::new(1)))).unwrap();
    let held = parent.acquire().await.unwrap();
    assert_eq!(child.acquire().await.unwrap_err(), ThrottleError::QueueFull);
    assert_eq!(child.try_acquire().unwrap_err(), ThrottleError::Busy);
    drop(held);
    assert!(child.try_acquire().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_call_leaves_the_parent_when_it_is_dropped_or_the_child_shuts_down() {
    let parent = throttle(Limits::new().max_concurrency(1));
    let child = parent.child(Limits::new()).unwrap();
    let _held = parent.acquire().await.unwrap();
    drop(queued(child.acquire()));
    assert_eq!((counts(&parent), counts(&child)), ((0, 1), (0, 0)));

    let call = submit(&child, Call::new(), 0);
    sleep(ms(1)).await;
    assert_eq!((counts(&parent), counts(&child)), ((1, 1), (1, 0)));
    child.shutdown(Backlog::Drop).await;
    assert_eq!(call.await.unwrap(), Err(ThrottleError::Stopped));
    assert_eq!(counts(&parent), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_crowd_that_a_paused_child_takes_back_from_its_parent_keeps_its_order() {
    let parent = throttle(Limits::new().max_concurrency(1));
    let child = parent.child(Limits::new()).unwrap();
    let held = parent.acquire().await.unwrap();
    let calls = (0..20_000).map(|_| submit(&child, Call::new(), 1));
    let calls: Vec<_> = calls.collect();
    while counts(&parent).0 < calls.len() {
        tokio::task::yield_now().await;
    }
    child.pause_for(ms(500));
    drop(held);
    assert!(waits(calls).await.into_iter().eq(500..20_500));
}
