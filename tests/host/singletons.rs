//! How a singleton stops. Taking turns needs a database, and is tested with the stores.

use hostling::FailureKind::{Aborted, Error, Timeout};
use hostling::cluster::Singleton;
use hostling::{Host, Phase, Strategy, Supervisor};
use tokio::time::sleep;

use crate::probe::{Act, Log, failures, secs};

fn singleton(log: &Log) -> Singleton {
    let log = log.clone();
    Singleton::new("a", move |_| log.worker("a"))
}

#[tokio::test(start_paused = true)]
async fn its_stop_token_fires_at_its_stop_timeout_which_is_reported_once() {
    let log = Log::new();
    log.script("a.stop", [Act::AwaitToken]);
    let mut host = Host::new();
    host.add_hosted_service(log.hosted("db"));
    host.add_hosted_service(singleton(&log))
        .stop_timeout(secs(2));
    let error = host.run_until(sleep(secs(1))).await.unwrap_err();
    assert_eq!(failures(&error), [("a", Phase::Stop, Timeout)]);
    assert_eq!(log.times("db.stop"), [3000]);
}

#[tokio::test(start_paused = true)]
async fn it_fails_in_the_same_phases_as_any_service() {
    let cases = [
        ("a.execute", Act::FailAtToken, Phase::Execute, Error),
        ("a.stop", Act::Fail, Phase::Stop, Error),
        ("a.stop", Act::AwaitToken, Phase::Stop, Timeout),
        ("a.stop", Act::Hang, Phase::Stop, Aborted),
    ];
    for (call, act, phase, kind) in cases {
        let log = Log::new();
        log.script(call, [act]);
        let mut host = Host::new();
        host.add_hosted_service(singleton(&log));
        let error = host.run_until(sleep(secs(1))).await.unwrap_err();
        assert_eq!(failures(&error), [("a", phase, kind)]);
        assert_eq!(log.take(), "a.start a.execute a.stop");
    }
}

#[tokio::test(start_paused = true)]
async fn the_stop_after_a_failure_has_the_stop_timeout_too() {
    let log = Log::new();
    log.script("a.execute", [Act::FailAfter(secs(1))])
        .script("a.stop", [Act::AwaitToken]);
    let mut group = Supervisor::new("group", Strategy::OneForOne);
    group.add_hosted_service(singleton(&log)).escalate_failure();
    let mut host = Host::new();
    host.add_hosted_service(log.hosted("db"));
    host.add_hosted_service(group).stop_timeout(secs(2));
    let error = host.run_until(sleep(secs(600))).await.unwrap_err();
    assert!(error.to_string().contains("a.execute broke"), "{error}");
    assert_eq!(log.times("db.stop"), [3000]);
}

#[tokio::test(start_paused = true)]
async fn a_start_that_gives_up_is_not_followed_by_a_stop() {
    let log = Log::new();
    log.script("a.start", [Act::AwaitToken]);
    let mut host = Host::new();
    host.add_hosted_service(singleton(&log));
    host.run_until(sleep(secs(1))).await.unwrap();
    assert_eq!(log.take(), "a.start");
}
