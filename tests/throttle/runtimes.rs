use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;
use hostling::throttle::{Call, Limits, Rate};
use tokio::runtime::{Builder, Handle};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use crate::support::{counts, ms, queued, submit_many, throttle, waits};

#[tokio::test(start_paused = true)]
async fn an_idle_throttle_holds_no_task() {
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let throttle = throttle(Limits::new().spacing(ms(60_000)));
    waits(submit_many(&throttle, 3)).await;
    sleep(ms(1)).await;
    assert_eq!(tasks(), 0);

    let waiters = [(); 100].map(|()| queued(throttle.acquire()));
    sleep(ms(1)).await;
    assert_eq!(tasks(), 1);
    drop(waiters);
    sleep(ms(1)).await;
    assert_eq!(tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_never_has_to_wait_lets_other_tasks_run() {
    let throttle = throttle(Limits::new());
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        throttle.run(async {}).await.unwrap();
    }
    assert!(other.is_finished());
}

#[test]
fn waiters_do_not_depend_on_another_runtime_that_is_idle_or_gone() {
    let runtime = || Builder::new_current_thread().enable_time().build().unwrap();
    let throttle = throttle(Limits::new());
    let (idle, gone, live) = (runtime(), runtime(), runtime());
    throttle.pause_for(ms(500));
    let _waiters = [&idle, &gone].map(|runtime| {
        let _inside = runtime.enter();
        queued(throttle.acquire())
    });
    drop(gone);
    let outcome = live.block_on(async { timeout(ms(30_000), throttle.run(async {})).await });
    assert_eq!(outcome, Ok(Ok(())));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_that_race_and_cancel_keep_to_the_limit_and_leave_nothing() {
    let parent = throttle(
        Limits::new()
            .max_concurrency(5)
            .rate(Rate::per_second(200_000)),
    );
    let child = parent.child(Limits::new().max_concurrency(3)).unwrap();
    let running = Arc::new(AtomicU32::new(0));
    let tasks = (0..32).map(|task| {
        let throttle = [&parent, &child][task % 2].clone();
        let running = Arc::clone(&running);
        tokio::spawn(async move {
            for round in 0..300 {
                let weight = round % 3;
                let acquire = throttle.acquire_with(Call::new().weight(weight));
                let permit = tokio::select! {
                    permit = acquire => permit.unwrap(),
                    () = yield_now(), if round % 4 == 0 => continue,
                };
                assert!(running.fetch_add(weight, SeqCst) + weight <= 5);
                yield_now().await;
                running.fetch_sub(weight, SeqCst);
                drop(permit);
            }
        })
    });
    for outcome in timeout(ms(120_000), join_all(tasks)).await.unwrap() {
        outcome.unwrap();
    }
    assert_eq!([&parent, &child].map(counts), [(0, 0); 2]);
}
