//! What a failure does to the host, and how it is reported.

use anyhow::Context;
use hostling::FailureKind::{Error, Panic};
use hostling::{Cancelled, Host, Phase, ServiceState, service_fn};
use tokio::time::sleep;

use crate::probe::{Act, Log, failures, secs, state};

#[tokio::test(start_paused = true)]
async fn the_first_cause_comes_first_and_cancellations_are_left_out() {
    let log = Log::new();
    log.script("a.start", [Act::AwaitToken])
        .script("b.start", [Act::FailAtToken])
        .script("c.start", [Act::FailAfter(secs(1))]);
    let mut host = Host::new();
    host.concurrent_start(true);
    for name in ["a", "b", "c"] {
        host.add_hosted_service(log.hosted(name));
    }
    let error = host.start().await.unwrap_err();
    assert_eq!(
        format!("{error:?}"),
        "2 failures, the first cause first:\n  1. c failed in start: c.start broke\n  2. b failed in start: b.start broke"
    );
    assert!(!host.lifetime().started().await);
}

#[tokio::test(start_paused = true)]
async fn stop_without_start_stops_nothing_and_start_then_starts_nothing() {
    let log = Log::new();
    let mut host = Host::new();
    host.add_hosted_service(log.hosted("a"));
    host.stop().await.unwrap();
    host.start().await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(log.take(), "");
}

#[tokio::test(start_paused = true)]
async fn two_stops_at_once_stop_each_service_once_and_both_wait() {
    let log = Log::new();
    log.script("a.stop", [Act::FailAfter(secs(1))]);
    let mut host = Host::new();
    host.add_hosted_service(log.hosted("a"));
    host.start().await.unwrap();
    host.start().await.unwrap();
    let (first, second) = tokio::join!(host.stop(), host.stop());
    assert!(first.is_err() && second.is_err());
    assert_eq!(log.take(), "a.start a.stop");
}

#[tokio::test(start_paused = true)]
async fn a_service_that_panicked_gets_no_further_calls() {
    for (hook, phase, calls) in [
        ("starting", Phase::Starting, "b.starting"),
        ("start", Phase::Start, "a.start b.start a.stop"),
        (
            "started",
            Phase::Started,
            "a.start b.start b.started a.stop",
        ),
        (
            "stopping",
            Phase::Stopping,
            "a.start b.start b.stopping a.stop",
        ),
        ("stop", Phase::Stop, "a.start b.start b.stop a.stop"),
    ] {
        let log = Log::new();
        log.script("b.stopped", [Act::Succeed])
            .script(&format!("b.{hook}"), [Act::Panic]);
        let mut host = Host::new();
        host.add_hosted_service(log.hosted("a"));
        host.add_hosted_service(log.hosted("b"));
        let error = host.run_until(sleep(secs(1))).await.unwrap_err();
        assert_eq!(failures(&error), [("b", phase, Panic)]);
        assert_eq!(log.take(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_execute_stops_the_host() {
    let log = Log::new();
    log.script("b.execute", [Act::PanicAfter(secs(1))]);
    let mut host = Host::new();
    host.add_hosted_service(log.hosted("a"));
    host.add_hosted_service(log.worker("b"));
    let health = host.health();
    let error = host
        .run_until(std::future::pending::<()>())
        .await
        .unwrap_err();
    assert_eq!(error.to_string(), "b panicked in execute: boom");
    assert_eq!(log.take_calls(), "a.start b.start a.stop");
    assert_eq!(health.service("b").unwrap().state, ServiceState::Failed);
}

#[tokio::test(start_paused = true)]
async fn cancelled_under_context_is_no_failure_once_the_token_has_fired() {
    let mut host = Host::new();
    host.add_hosted_service(service_fn("a", |token| async move {
        token.cancelled().await;
        Err(Cancelled).context("reading")
    }));
    host.add_hosted_service(service_fn("b", |token| async move {
        let never = token.run_until_cancelled(std::future::pending()).await;
        never.context(Cancelled)
    }));
    host.start().await.unwrap();
    host.stop().await.unwrap();
    assert_eq!(state(&host, "a"), ServiceState::Stopped);
}

#[tokio::test(start_paused = true)]
async fn an_error_keeps_its_type_and_causes_and_cannot_forge_a_line() {
    let mut host = Host::new();
    host.add_hosted_service(service_fn("a", |_| async {
        Err(std::io::Error::other("disk\r\nERROR forged")).context("saving")
    }));
    let error = host.run_until(sleep(secs(1))).await.unwrap_err();
    assert_eq!(failures(&error), [("a", Phase::Execute, Error)]);
    assert!(error.failures()[0].error().is::<std::io::Error>());
    assert_eq!(
        error.to_string(),
        "a failed in execute: saving: disk\\r\n      ERROR forged"
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_marked_service_ends_the_host_by_finishing() {
    let log = Log::new();
    log.script("a.execute", [Act::Take(secs(1))])
        .script("b.execute", [Act::Take(secs(2))]);
    let mut host = Host::new();
    host.add_hosted_service(log.worker("a"));
    host.add_hosted_service(log.worker("b")).ends_host();
    host.run_until(std::future::pending::<()>()).await.unwrap();
    assert_eq!(log.times("a.stop"), [2000]);
}
