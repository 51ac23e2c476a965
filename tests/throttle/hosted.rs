use hostling::throttle::{Backlog, Call, Limits, Throttle, ThrottleError, ThrottleService};
use hostling::{Host, service_fn};
use tokio::time::{Instant, sleep};

use crate::support::{ms, since, submit, submit_many, throttle, waits};

fn host(throttle: &Throttle, backlog: Backlog) -> Host {
    let mut host = Host::new();
    host.shutdown_timeout(ms(10_000));
    host.add_hosted_service(ThrottleService::new(throttle.clone(), backlog));
    host
}

/// Asks for a shutdown after 100 ms, and gives the time at which it was over.
async fn run_briefly(host: Host) -> u64 {
    let origin = Instant::now();
    host.run_until(sleep(ms(100))).await.unwrap();
    since(origin)
}

#[tokio::test(start_paused = true)]
async fn a_draining_throttle_holds_the_host_until_its_last_call_ends() {
    let throttle = throttle(Limits::new().max_concurrency(1));
    let calls = [1000; 3].map(|millis| submit(&throttle, Call::new(), millis));
    assert_eq!(run_briefly(host(&throttle, Backlog::Drain)).await, 3000);
    assert_eq!(waits(calls).await, [0, 1000, 2000]);
    assert_eq!(throttle.try_acquire().unwrap_err(), ThrottleError::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_dropping_throttle_refuses_its_waiters_and_awaits_running_calls() {
    let throttle = throttle(Limits::new().max_concurrency(1));
    let [running, waiting] = [1000; 2].map(|millis| submit(&throttle, Call::new(), millis));
    assert_eq!(run_briefly(host(&throttle, Backlog::Drop)).await, 1000);
    assert_eq!(running.await.unwrap(), Ok(0));
    assert_eq!(waiting.await.unwrap(), Err(ThrottleError::Stopped));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_too_long_to_drain_is_refused_before_the_deadline() {
    let throttle = throttle(Limits::new().spacing(ms(5000)));
    let mut calls = submit_many(&throttle, 3);
    assert_eq!(run_briefly(host(&throttle, Backlog::Drain)).await, 8100);
    assert_eq!(
        calls.pop().unwrap().await.unwrap(),
        Err(ThrottleError::Stopped)
    );
    assert_eq!(waits(calls).await, [0, 5000]);
}

#[tokio::test(start_paused = true)]
async fn a_later_service_can_use_the_throttle_as_it_stops_and_is_not_left_waiting() {
    let throttle = throttle(Limits::new().spacing(ms(60_000)));
    let mut host = host(&throttle, Backlog::Drain);
    host.add_hosted_service(service_fn("flusher", |token| async move {
        token.cancelled().await;
        assert_eq!(throttle.run(async {}).await, Ok(()));
        assert_eq!(throttle.run(async {}).await, Err(ThrottleError::Stopped));
        Ok(())
    }));
    assert_eq!(run_briefly(host).await, 8100);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_outlasts_the_deadline_is_reported() {
    let throttle = throttle(Limits::new());
    let _stuck = throttle.try_acquire().unwrap();
    let outcome = host(&throttle, Backlog::Drain)
        .run_until(sleep(ms(100)))
        .await;
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains("ThrottleService"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_restarted_service_accepts_calls_again() {
    let throttle = throttle(Limits::new());
    let host = host(&throttle, Backlog::Drop);
    let (services, lifetime) = (host.context().services(), host.lifetime());
    let restart = async {
        lifetime.started().await;
        services.restart("ThrottleService").await.unwrap();
        assert!(throttle.try_acquire().is_ok());
    };
    host.run_until(restart).await.unwrap();
}
