//! Start and stop timeouts.

use hostling::FailureKind::{Aborted, Timeout};
use hostling::{Host, Phase};
use tokio::time::{Instant, sleep};

use crate::probe::{Act, Log, failures, ms, secs};

fn host_of(log: &Log, names: &[&str]) -> Host {
    let mut host = Host::new();
    for name in names {
        host.add_hosted_service(log.hosted(name));
    }
    host
}

#[tokio::test(start_paused = true)]
async fn a_start_timeout_rolls_back_on_a_fresh_deadline() {
    let log = Log::new();
    log.script("b.start", [Act::Hang])
        .script("a.stop", [Act::Take(ms(24_900))]);
    let mut host = host_of(&log, &["a", "b", "c"]);
    host.start_timeout(secs(60));
    let error = host.start().await.unwrap_err();
    assert_eq!(failures(&error), [("b", Phase::Start, Aborted)]);
    assert_eq!(log.times("a.stop"), [60_250]);
    assert_eq!(log.take(), "a.start b.start a.stop");
}

#[tokio::test(start_paused = true)]
async fn a_start_that_succeeds_in_its_grace_is_stopped_and_still_reported() {
    let log = Log::new();
    log.script("a.start", [Act::Take(ms(1100))]);
    let mut host = host_of(&log, &["a", "b"]);
    host.start_timeout(secs(1));
    let error = host.start().await.unwrap_err();
    assert_eq!(failures(&error), [("a", Phase::Start, Timeout)]);
    assert_eq!(log.take(), "a.start a.stop");
}

#[tokio::test(start_paused = true)]
async fn a_start_that_ignores_a_stop_request_has_until_the_shutdown_deadline() {
    let log = Log::new();
    log.script("b.start", [Act::Hang]);
    let error = host_of(&log, &["a", "b"])
        .run_until(sleep(secs(1)))
        .await
        .unwrap_err();
    assert_eq!(failures(&error), [("b", Phase::Start, Aborted)]);
    assert_eq!(log.times("a.stop"), [26_250]);
}

#[tokio::test(start_paused = true)]
async fn a_services_own_timeout_leaves_the_others_their_time() {
    let log = Log::new();
    log.script("d.stop", [Act::Take(secs(3))])
        .script("c.execute", [Act::Hang])
        .script("b.stop", [Act::Take(secs(15))]);
    let mut host = host_of(&log, &["a", "b"]);
    host.add_hosted_service(log.worker("c"))
        .stop_timeout(secs(2));
    host.add_hosted_service(log.hosted("d"));
    host.start().await.unwrap();
    let error = host.stop().await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "c timed out in stop and was aborted: its stop timeout of 2s passed"
    );
    assert_eq!(
        (log.times("b.stop"), log.times("a.stop")),
        (vec![5250], vec![20_250])
    );
}

#[tokio::test(start_paused = true)]
async fn a_services_own_timeout_cannot_outlast_the_hosts() {
    let log = Log::new();
    log.script("b.stop", [Act::AwaitToken]);
    let mut host = host_of(&log, &["a"]);
    host.add_hosted_service(log.hosted("b"))
        .stop_timeout(secs(90));
    host.start().await.unwrap();
    assert_eq!(
        failures(&host.stop().await.unwrap_err()),
        [("b", Phase::Stop, Timeout)]
    );
    assert_eq!(log.times("a.stop"), [25_000]);
}

#[tokio::test(start_paused = true)]
async fn those_behind_a_late_service_share_two_seconds() {
    let log = Log::new();
    log.script("d.stop", [Act::Hang])
        .script("c.stop", [Act::Take(ms(1900))])
        .script("b.stop", [Act::AwaitToken]);
    let mut host = host_of(&log, &["a", "b", "c", "d"]);
    host.start().await.unwrap();
    let error = host.stop().await.unwrap_err();
    assert_eq!(
        failures(&error),
        [("d", Phase::Stop, Aborted), ("b", Phase::Stop, Timeout)]
    );
    assert_eq!(
        (log.times("c.stop"), log.times("a.stop")),
        (vec![25_250], vec![27_250])
    );
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_within_28_seconds_however_many_services_hang() {
    for concurrent in [false, true] {
        let log = Log::new();
        let mut host = Host::new();
        host.concurrent_stop(concurrent);
        for number in 0..90 {
            let hook = ["stopping", "stop", "stopped"][number % 3];
            log.script(&format!("{number}.{hook}"), [Act::Hang]);
            host.add_hosted_service(log.hosted(&number.to_string()));
        }
        host.start().await.unwrap();
        let began = Instant::now();
        let error = host.stop().await.unwrap_err();
        assert!(began.elapsed() < secs(28), "{:?}", began.elapsed());
        assert_eq!(error.failures().len(), 90);
        assert_eq!(log.take_calls().matches(".stop").count(), 60);
    }
}

#[tokio::test(start_paused = true)]
async fn a_zero_shutdown_timeout_still_stops_everything() {
    let log = Log::new();
    let mut host = host_of(&log, &["a"]);
    host.add_hosted_service(log.worker("b"))
        .stop_timeout(secs(0));
    host.shutdown_timeout(secs(0));
    host.run_until(sleep(secs(1))).await.unwrap();
    assert_eq!(log.take_calls(), "a.start b.start b.stop a.stop");
}
