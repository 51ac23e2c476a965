use hostling::throttle::{Call, Limits, Rate, Reservoir, ThrottleError};
use tokio::time::sleep;

use crate::support::{counts, ms, queued, submit, submit_many, throttle, waits};

#[tokio::test(start_paused = true)]
async fn refills_go_on_after_a_change_of_settings() {
    let throttle = throttle(Limits::new().reservoir(Reservoir::new(1).refresh(1, ms(1000))));
    let calls = submit_many(&throttle, 3);
    sleep(ms(500)).await;
    throttle
        .set_limits(throttle.limits().max_concurrency(5))
        .unwrap();
    assert_eq!(waits(calls).await, [0, 1000, 2000]);
}

#[tokio::test(start_paused = true)]
async fn lowering_the_limit_below_a_waiters_weight_refuses_that_waiter() {
    let throttle = throttle(Limits::new().max_concurrency(3));
    let [running, heavy, light] = [1, 3, 1].map(|it| submit(&throttle, Call::new().weight(it), 99));
    sleep(ms(10)).await;
    throttle
        .set_limits(Limits::new().max_concurrency(2))
        .unwrap();
    assert_eq!(heavy.await.unwrap(), Err(ThrottleError::TooHeavy));
    assert_eq!(waits([running, light]).await, [0, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_lower_limit_binds_a_waiter_whose_turn_had_just_come() {
    let throttle = throttle(Limits::new().max_concurrency(2));
    let [kept, released] = [(); 2].map(|()| throttle.try_acquire().unwrap());
    let waiter = queued(throttle.acquire());
    drop(released);
    throttle
        .set_limits(Limits::new().max_concurrency(1))
        .unwrap();
    let waiter = queued(waiter);
    assert_eq!(counts(&throttle), (1, 1));
    drop(kept);
    assert!(waiter.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_new_rate_applies_to_the_backlog_and_brings_no_fresh_burst() {
    let throttle = throttle(Limits::new().rate(Rate::per_second(1).burst(2)));
    let calls = submit_many(&throttle, 4);
    sleep(ms(500)).await;
    let faster = Limits::new().rate(Rate::per_second(10).burst(2));
    throttle.set_limits(faster).unwrap();
    assert_eq!(waits(calls).await, [0, 0, 550, 650]);
}

#[tokio::test(start_paused = true)]
async fn spacing_added_to_a_backlog_counts_from_the_last_start() {
    let throttle = throttle(Limits::new().max_concurrency(1));
    let calls = [50; 3].map(|millis| submit(&throttle, Call::new(), millis));
    sleep(ms(10)).await;
    throttle.set_limits(Limits::new().spacing(ms(200))).unwrap();
    assert_eq!(waits(calls).await, [0, 200, 400]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_every_start_and_a_shorter_one_does_not_end_it() {
    let throttle = throttle(Limits::new().max_concurrency(1));
    let calls = [100; 3].map(|millis| submit(&throttle, Call::new(), millis));
    sleep(ms(50)).await;
    throttle.pause_for(ms(1000));
    throttle.pause_for(ms(1));
    assert_eq!(throttle.stats().paused_for, Some(ms(1000)));
    assert_eq!(waits(calls).await, [0, 1050, 1150]);
}

#[tokio::test(start_paused = true)]
async fn a_reservoir_in_debt_must_be_repaid_first() {
    let throttle = throttle(Limits::new().reservoir(Reservoir::new(1).increase(1, ms(100), 5)));
    assert_eq!(throttle.adjust_reservoir(-3), Some(-2));
    assert_eq!(waits(submit_many(&throttle, 1)).await, [300]);
    throttle.set_limits(Limits::new()).unwrap();
    assert_eq!(throttle.adjust_reservoir(1), None);
}

#[tokio::test(start_paused = true)]
async fn starts_before_a_lull_do_not_count_against_new_limits() {
    let throttle = throttle(Limits::new().rate(Rate::per_second(1_000_000)));
    drop(throttle.try_acquire().unwrap());
    sleep(ms(5000)).await;
    let slow = Limits::new().rate(Rate::per_second(1)).spacing(ms(1000));
    throttle.set_limits(slow).unwrap();
    assert_eq!(waits(submit_many(&throttle, 2)).await, [0, 1000]);
}
