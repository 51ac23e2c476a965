//! One service's failure policy.

use hostling::FailureKind::{Aborted, Error, Panic};
use hostling::retry::Backoff;
use hostling::{Host, Phase, Restart, ServiceState, factory};
use tokio::time::{Instant, sleep};

use crate::probe::{Act, Log, failures, ms, secs, state, steadily};

fn doubling() -> Restart {
    Restart::on_failure().backoff(Backoff::exponential(secs(1), secs(8)))
}

fn supervising(log: &Log, restart: Restart) -> Host {
    let mut host = Host::new();
    host.add_hosted_service(log.workers("a")).restart(restart);
    host
}

#[tokio::test(start_paused = true)]
async fn instant_crashes_back_off_instead_of_using_up_the_quota() {
    let log = Log::new();
    log.script("a.execute", [Act::Fail; 5]);
    supervising(&log, Restart::on_failure())
        .run_until(sleep(secs(100)))
        .await
        .unwrap();
    let starts = log.times("a.start");
    assert_eq!(starts.len(), 6);
    assert!(starts[1] >= 500 && starts[5] >= 15_500, "{starts:?}");
}

#[tokio::test(start_paused = true)]
async fn back_off_doubles_to_its_cap_and_is_reset_by_a_stable_run() {
    let log = Log::new();
    log.script(
        "a.execute",
        [Act::Fail; 5].into_iter().chain([Act::FailAfter(secs(60))]),
    );
    supervising(&log, doubling().unlimited())
        .run_until(sleep(secs(200)))
        .await
        .unwrap();
    assert_eq!(
        log.times("a.start"),
        [0, 1000, 3000, 7000, 15_000, 23_000, 84_000]
    );
}

#[tokio::test(start_paused = true)]
async fn a_restart_begins_from_a_fresh_value_and_a_panicked_one_is_not_stopped() {
    let log = Log::new();
    log.script("a.execute", [Act::Fail, Act::Panic]);
    supervising(&log, steadily())
        .run_until(sleep(secs(10)))
        .await
        .unwrap();
    let run = "a.new a.start a.execute";
    assert_eq!(log.take(), format!("{run} a.stop {run} {run} a.stop"));
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_the_failure_stops_the_host() {
    let log = Log::new();
    log.script("a.execute", [Act::Fail; 9]);
    let host = supervising(&log, steadily().limit(2, secs(10)));
    let error = host.run_until(sleep(secs(100))).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "a failed in execute: a.execute broke (the limit of 2 restarts in 10s was reached)"
    );
    assert_eq!(log.take_calls(), ["a.start a.stop"; 3].join(" "));
}

#[tokio::test(start_paused = true)]
async fn restarts_outside_the_window_do_not_count() {
    let log = Log::new();
    log.script("a.execute", [Act::FailAfter(secs(5)); 9]);
    let host = supervising(&log, steadily().limit(2, secs(10)));
    host.run_until(sleep(secs(100))).await.unwrap();
    assert_eq!(log.times("a.start").len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_stop_during_back_off_ends_it_at_once_and_is_no_error() {
    let log = Log::new();
    log.script("a.execute", [Act::Fail]);
    let mut host = supervising(
        &log,
        steadily().backoff(Backoff::fixed(std::time::Duration::MAX)),
    );
    host.start().await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(state(&host, "a"), ServiceState::Restarting);
    let began = Instant::now();
    host.stop().await.unwrap();
    assert_eq!(began.elapsed(), ms(0));
    assert_eq!(log.take_calls(), "a.start a.stop");
    assert_eq!(state(&host, "a"), ServiceState::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_hangs_in_start_is_bound_by_the_shutdown_deadline() {
    let log = Log::new();
    log.script("a.execute", [Act::Fail])
        .script("a.start", [Act::Succeed, Act::Hang]);
    let error = supervising(&log, steadily())
        .run_until(sleep(secs(5)))
        .await
        .unwrap_err();
    assert_eq!(failures(&error), [("a", Phase::Start, Aborted)]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_whose_start_fails_hangs_or_panics_is_tried_again() {
    let log = Log::new();
    log.script("a.execute", [Act::Fail])
        .script("a.start", [Act::Succeed, Act::Fail, Act::Hang, Act::Panic]);
    let mut host = supervising(&log, steadily());
    host.start_timeout(secs(5));
    host.run_until(sleep(secs(60))).await.unwrap();
    assert_eq!(log.times("a.start"), [0, 1000, 2000, 8250, 9250]);
    assert_eq!(log.times("a.stop").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_factory_that_panics_is_tried_again() {
    let log = Log::new();
    log.script("a.execute", [Act::Fail]);
    let (maker, mut made) = (log.clone(), 0);
    let mut host = Host::new();
    host.add_hosted_service(factory(move || {
        made += 1;
        assert_ne!(made, 2);
        maker.worker("a")
    }))
    .restart(steadily());
    host.run_until(sleep(secs(60))).await.unwrap();
    assert_eq!(log.times("a.start"), [0, 2000]);
}

#[tokio::test(start_paused = true)]
async fn the_first_start_is_not_retried() {
    let log = Log::new();
    log.script("a.start", [Act::Fail]);
    let error = supervising(&log, steadily()).start().await.unwrap_err();
    assert_eq!(failures(&error), [("a", Phase::Start, Error)]);
}

#[tokio::test(start_paused = true)]
async fn only_always_restarts_a_service_that_finished() {
    for (restart, starts) in [(Restart::on_failure(), 1), (Restart::always(), 3)] {
        let log = Log::new();
        log.script("a.execute", [Act::Succeed; 2]);
        supervising(&log, restart)
            .run_until(sleep(secs(60)))
            .await
            .unwrap();
        assert_eq!(log.times("a.start").len(), starts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_in_place_survives_errors_and_says_why_not_a_panic() {
    let log = Log::new();
    log.script("a.execute", [Act::Fail, Act::Panic]);
    let mut host = Host::new();
    host.add_hosted_service(log.worker("a"))
        .restart_in_place(steadily());
    let error = host.run_until(sleep(secs(60))).await.unwrap_err();
    assert_eq!(failures(&error), [("a", Phase::Execute, Panic)]);
    assert!(error.to_string().contains("`factory`"), "{error}");
    assert_eq!(log.take_calls(), "a.start a.stop a.start");
}

#[tokio::test(start_paused = true)]
async fn a_slow_restart_does_not_hold_up_another() {
    let log = Log::new();
    log.script("a.execute", [Act::Fail])
        .script("a.start", [Act::Succeed, Act::Take(secs(30))])
        .script("b.execute", [Act::FailAfter(secs(2))]);
    let mut host = supervising(&log, steadily());
    host.add_hosted_service(log.workers("b"))
        .restart(steadily());
    host.run_until(sleep(secs(60))).await.unwrap();
    assert_eq!(log.times("b.start"), [0, 3000]);
}
