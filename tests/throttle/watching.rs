use hostling::throttle::{Call, Event, Limits, Overflow, Reservoir, ThrottleError};
use serde_json::json;
use tokio::sync::broadcast::error::TryRecvError;

use crate::support::{ms, queued, throttle};

#[tokio::test(start_paused = true)]
async fn events_tell_each_step_in_order() {
    let limits = Limits::new().reservoir(Reservoir::new(1));
    let throttle = throttle(limits.queue(1, Overflow::RefuseNew));
    let mut events = throttle.events();
    let permit = throttle.acquire().await.unwrap();
    let waiter = queued(throttle.acquire_with(Call::new().wait_timeout(ms(10))));
    throttle.acquire().await.unwrap_err();
    waiter.await.unwrap_err();
    drop(permit);
    let seen: Vec<_> = std::iter::from_fn(|| events.try_recv().ok()).collect();
    let wanted = [
        Event::Started,
        Event::Depleted,
        Event::Queued,
        Event::Refused(ThrottleError::QueueFull),
        Event::TimedOut(ThrottleError::WaitTimeout),
        Event::Abandoned,
        Event::Finished,
        Event::Idle,
    ];
    assert_eq!(seen, wanted);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_never_reads_delays_no_call() {
    let throttle = throttle(Limits::new());
    let mut events = throttle.events();
    for _ in 0..2000 {
        throttle.run(async {}).await.unwrap();
    }
    assert_eq!(
        events.try_recv(),
        Err(TryRecvError::Lagged(3 * 2000 - 1024))
    );
    let kept = std::iter::from_fn(|| events.try_recv().ok());
    assert_eq!(kept.last(), Some(Event::Idle));
}

#[tokio::test(start_paused = true)]
async fn stats_serialise_with_their_limits() {
    let throttle = throttle(
        Limits::new()
            .max_concurrency(2)
            .reservoir(Reservoir::new(5)),
    );
    let _running = throttle.acquire_with(Call::new().weight(2)).await;
    let _waiting = queued(throttle.acquire());
    (throttle.acquire_with(Call::new().weight(3)).await).unwrap_err();
    let wanted = json!({
        "waiting": 1, "running": 1, "started": 1, "refused": 1,
        "reservoir": 3, "paused_seconds": null, "stopped": false,
        "limits": {"max_concurrency": 2, "reservoir": {"initial": 5}},
    });
    assert_eq!(serde_json::to_value(throttle.stats()).unwrap(), wanted);
}
