use hostling::throttle::{Call, Limits, Priority, Rate, Reservoir, ThrottleError};
use tokio::time::{Instant, advance, sleep};

use crate::support::{ms, queued, since, submit, submit_many, throttle, waits};

#[tokio::test(start_paused = true)]
async fn a_rate_gives_its_burst_and_then_an_even_flow() {
    let throttle = throttle(Limits::new().rate(Rate::per_second(10).burst(3)));
    assert_eq!(waits(submit_many(&throttle, 5)).await, [0, 0, 0, 100, 200]);
    sleep(ms(60_000)).await;
    assert_eq!(waits(submit_many(&throttle, 4)).await, [0, 0, 0, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_charges_by_weight_and_refuses_more_than_its_burst() {
    let throttle = throttle(Limits::new().rate(Rate::per_second(10).burst(4)));
    let calls = [4, 3, 0, 1].map(|weight| submit(&throttle, Call::new().weight(weight), 0));
    assert_eq!(waits(calls).await, [0, 300, 300, 400]);
    let refused = throttle.acquire_with(Call::new().weight(5)).await;
    assert_eq!(refused.unwrap_err(), ThrottleError::TooHeavy);
}

#[tokio::test(start_paused = true)]
async fn a_rate_finer_than_the_timer_is_reached_in_order_and_never_exceeded() {
    let throttle = throttle(Limits::new().rate(Rate::per_second(5000)));
    let starts = waits(submit_many(&throttle, 5050)).await;
    assert!(starts.is_sorted());
    for (earlier, start) in starts.iter().enumerate() {
        assert!((earlier as u64) < 50 + 5 * start, "{earlier} by {start}");
    }
    assert_eq!(starts.last(), Some(&1000));
}

#[tokio::test(start_paused = true)]
async fn a_sliding_window_allows_no_double_burst_around_a_boundary() {
    let throttle = throttle(Limits::new().window(3, ms(1000)));
    sleep(ms(900)).await;
    assert_eq!(waits(submit_many(&throttle, 1)).await, [0]);
    sleep(ms(50)).await;
    let starts = waits(submit_many(&throttle, 6)).await;
    assert_eq!(starts, [0, 0, 950, 1000, 1000, 1950]);
}

#[tokio::test(start_paused = true)]
async fn a_reservoir_can_be_both_refreshed_and_increased() {
    let reservoir = (Reservoir::new(0).refresh(1, ms(1000))).increase(1, ms(400), None);
    let throttle = throttle(Limits::new().reservoir(reservoir));
    assert_eq!(
        waits(submit_many(&throttle, 4)).await,
        [400, 800, 1000, 1200]
    );
}

#[tokio::test(start_paused = true)]
async fn spacing_counts_from_the_real_start_of_a_call_that_is_polled_late() {
    let throttle = throttle(Limits::new().spacing(ms(50)));
    let origin = Instant::now();
    drop(throttle.acquire().await);
    let late = queued(throttle.run(async { since(origin) }));
    let next = submit(&throttle, Call::new(), 0);
    sleep(ms(90)).await;
    assert_eq!(late.await, Ok(90));
    assert_eq!(waits([next]).await, [140]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_runtime_causes_no_rush_afterwards() {
    let throttle = throttle(Limits::new().rate(Rate::per_second(10)));
    let calls = submit_many(&throttle, 4);
    sleep(ms(10)).await;
    advance(ms(990)).await;
    assert_eq!(waits(calls).await, [0, 1000, 1100, 1200]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_not_polled_does_not_strand_those_behind_it() {
    let throttle = throttle(Limits::new().spacing(ms(1000)));
    let origin = Instant::now();
    drop(throttle.acquire().await);
    let neglected = queued(throttle.run(async { since(origin) }));
    let passed = throttle.run(async { since(origin) }).await.unwrap();
    assert!((1000..=1200).contains(&passed), "{passed}");
    assert_eq!(neglected.await, Ok(passed + 1000));
}

#[tokio::test(start_paused = true)]
async fn try_acquire_never_waits_and_overtakes_only_the_less_urgent() {
    let throttle = throttle(Limits::new().max_concurrency(2));
    let _held = throttle.try_acquire().unwrap();
    let _heavy = queued(throttle.acquire_with(Call::new().weight(2)));
    assert_eq!(throttle.try_acquire().unwrap_err(), ThrottleError::Busy);
    assert!(throttle.try_acquire_with(Priority::HIGH).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_very_fast_rate_gives_exactly_its_burst_after_a_lull() {
    for earlier in 0..25 {
        let throttle = throttle(Limits::new().rate(Rate::per_second(1_000_000)));
        let starts = || std::iter::from_fn(|| throttle.try_acquire().ok());
        assert_eq!(starts().take(earlier).count(), earlier);
        advance(ms(1000)).await;
        assert_eq!(starts().count(), 10_000, "after {earlier}");
        advance(ms(1)).await;
        assert_eq!(starts().count(), 1000);
    }
}
