use hostling::throttle::{Call, Limits, Rate, Reservoir, ThrottleGroup};
use tokio::time::sleep;

use crate::support::{ms, submit, throttle, waits};

fn group(limits: Limits) -> ThrottleGroup<String> {
    ThrottleGroup::new(limits).unwrap().idle_timeout(ms(1000))
}

#[tokio::test(start_paused = true)]
async fn keys_have_their_own_limits_and_share_the_parents() {
    let parent = throttle(Limits::new().max_concurrency(2));
    let group = ThrottleGroup::under(&parent, Limits::new().max_concurrency(1)).unwrap();
    let calls = [1, 1, 2, 3].map(|key| submit(&group.get(&key), Call::new(), 100));
    assert_eq!(waits(calls).await, [0, 100, 0, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_spent_key_is_kept_until_it_has_refilled() {
    let minute = ms(60_000);
    for limits in [
        Limits::new().spacing(minute),
        Limits::new().rate(Rate::per_minute(1)),
        Limits::new().window(1, minute),
        Limits::new().reservoir(Reservoir::new(1).refresh(1, minute)),
        Limits::new().reservoir(Reservoir::new(1).increase(1, minute, None)),
    ] {
        let group = group(limits.clone());
        drop(group.get("spent").try_acquire().unwrap());
        drop(group.get("untouched"));
        sleep(ms(59_000)).await;
        assert_eq!(group.keys(), ["spent"], "{limits}");
        sleep(ms(1000)).await;
        assert!(group.keys().is_empty(), "{limits}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_busy_held_paused_or_customised_is_kept() {
    let group = group(Limits::new().max_concurrency(1));
    let permit = group.get("busy").try_acquire().unwrap();
    let handle = group.get("held");
    group.get("paused").pause_for(ms(15_000));
    group.get("customised").set_limits(Limits::new()).unwrap();
    sleep(ms(10_000)).await;
    assert_eq!(group.keys().len(), 4);
    drop((permit, handle));
    sleep(ms(10_000)).await;
    assert_eq!(group.keys(), ["customised"]);
}

#[tokio::test(start_paused = true)]
async fn new_limits_reach_present_and_future_keys_but_not_customised_ones() {
    let limit = |max| Limits::new().max_concurrency(max);
    let group = group(limit(1));
    drop(group.get("present"));
    group.get("customised").set_limits(limit(9)).unwrap();
    group.set_limits(limit(2)).unwrap();
    let limits = ["present", "future", "customised"].map(|key| group.get(key).limits());
    assert_eq!(limits, [limit(2), limit(2), limit(9)]);
}
