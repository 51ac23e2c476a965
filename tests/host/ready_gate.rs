//! A background service that holds up those after it.

use anyhow::ensure;
use hostling::FailureKind::Timeout;
use hostling::{
    BackgroundService, Factory, Host, Phase, ReadySignal, ServiceState, Strategy, Supervisor,
    factory, service_fn,
};
use tokio::time::sleep;

use crate::probe::{Act, Log, failures, secs, state, steadily};

/// Each run takes 5 s to get ready, and the first `crashes` fail instead.
fn warming(signal: &ReadySignal, crashes: u32) -> Factory<impl BackgroundService> {
    let (signal, mut runs) = (signal.clone(), 0);
    factory(move || {
        runs += 1;
        let signal = signal.clone();
        service_fn("cache", move |token| async move {
            sleep(secs(5)).await;
            ensure!(runs > crashes, "cold");
            signal.ready();
            token.cancelled().await;
            Ok(())
        })
    })
}

#[tokio::test(start_paused = true)]
async fn later_services_and_every_restart_wait_for_the_signal() {
    let (log, signal) = (Log::new(), ReadySignal::new());
    let mut host = Host::new();
    host.add_hosted_service(warming(&signal, 0))
        .ready_when(signal);
    host.add_hosted_service(log.hosted("web"));
    host.start().await.unwrap();
    assert_eq!(log.times("web.start"), [5000]);
    host.services().restart("cache").await.unwrap();
    log.note("restarted");
    assert_eq!(log.times("restarted"), [10_000]);
    assert_eq!(state(&host, "cache"), ServiceState::Running);
}

#[tokio::test(start_paused = true)]
async fn the_wait_goes_on_through_restarts_under_every_strategy() {
    for strategy in [
        Strategy::OneForOne,
        Strategy::OneForAll,
        Strategy::RestForOne,
    ] {
        let (log, signal) = (Log::new(), ReadySignal::new());
        let mut group = Supervisor::new("group", strategy).default_restart(steadily());
        group
            .add_hosted_service(warming(&signal, 2))
            .ready_when(signal);
        group.add_hosted_service(log.workers("web"));
        let mut host = Host::new();
        host.add_hosted_service(group);
        host.run_until(sleep(secs(60))).await.unwrap();
        assert_eq!(log.times("web.start"), [17_000]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_never_ready_times_out_and_is_stopped() {
    let log = Log::new();
    let mut host = Host::new();
    host.start_timeout(secs(3));
    host.add_hosted_service(log.worker("a"))
        .ready_when(ReadySignal::new());
    host.add_hosted_service(log.hosted("b"));
    assert_eq!(
        failures(&host.start().await.unwrap_err()),
        [("a", Phase::Start, Timeout)]
    );
    assert_eq!(log.take_calls(), "a.start a.stop");
}

#[tokio::test(start_paused = true)]
async fn a_stop_request_ends_the_wait() {
    let log = Log::new();
    let mut host = Host::new();
    host.add_hosted_service(log.worker("a"))
        .ready_when(ReadySignal::new());
    host.add_hosted_service(log.hosted("b"));
    host.run_until(sleep(secs(1))).await.unwrap();
    assert_eq!(log.times("a.stop"), [1000]);
    assert_eq!(log.take_calls(), "a.start a.stop");
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_gone_for_good_holds_up_nobody() {
    for ending in [Act::Take(secs(2)), Act::FailAfter(secs(2))] {
        let log = Log::new();
        log.script("a.execute", [ending]);
        let mut host = Host::new();
        host.add_hosted_service(log.worker("a"))
            .ready_when(ReadySignal::new())
            .ignore_failure();
        host.add_hosted_service(log.hosted("b"));
        host.run_until(sleep(secs(10))).await.unwrap();
        assert_eq!(log.times("b.start"), [2000]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_by_name_reports_a_service_that_ends_before_it_is_ready() {
    let (log, signal) = (Log::new(), ReadySignal::new());
    let (ready, mut runs) = (signal.clone(), 0);
    let cache = factory(move || {
        runs += 1;
        let ready = ready.clone();
        service_fn("cache", move |token| async move {
            ensure!(runs != 2, "cold");
            ready.ready();
            token.cancelled().await;
            Ok(())
        })
    });
    let mut host = Host::new();
    host.add_hosted_service(cache)
        .ready_when(signal)
        .restart(steadily());
    host.add_hosted_service(log.workers("web"))
        .depends_on(["cache"]);
    host.start().await.unwrap();

    let error = host.services().restart("cache").await.unwrap_err();
    assert!(error.to_string().contains("cold"), "{error}");
    assert_eq!(log.times("web.start").len(), 1);
    sleep(secs(60)).await;
    assert_eq!(state(&host, "web"), ServiceState::Running);
    host.services().restart("cache").await.unwrap();
}
