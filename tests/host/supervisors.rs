//! Services that restart together.

use hostling::FailureKind::{Aborted, Error};
use hostling::{Host, Phase, ServiceState, Strategy, Supervisor, factory};
use tokio::time::sleep;

use crate::probe::{Act, Log, failures, ms, secs, state, steadily};

fn group(log: &Log, strategy: Strategy) -> Supervisor {
    let restart = steadily().limit(2, secs(60));
    let mut group = Supervisor::new("group", strategy).default_restart(restart);
    for name in ["a", "b", "c"] {
        group.add_hosted_service(log.workers(name));
    }
    group
}

async fn started(log: &Log, supervisor: Supervisor) -> Host {
    let mut host = Host::new();
    host.add_hosted_service(supervisor);
    host.start().await.unwrap();
    log.take();
    host
}

#[tokio::test(start_paused = true)]
async fn each_strategy_restarts_its_share_in_order() {
    for (strategy, calls) in [
        (Strategy::OneForOne, "b.stop b.start"),
        (
            Strategy::OneForAll,
            "c.stop b.stop a.stop a.start b.start c.start",
        ),
        (Strategy::RestForOne, "c.stop b.stop b.start c.start"),
    ] {
        let log = Log::new();
        log.script("b.execute", [Act::FailAfter(secs(1))]);
        let host = started(&log, group(&log, strategy)).await;
        sleep(secs(10)).await;
        assert_eq!(log.take_calls(), calls);
        host.stop().await.unwrap();
        assert_eq!(log.take_calls(), "c.stop b.stop a.stop");
    }
}

#[tokio::test(start_paused = true)]
async fn siblings_that_fall_together_cost_one_restart() {
    let log = Log::new();
    for name in ["a", "b", "c"] {
        log.script(&format!("{name}.execute"), [Act::FailAfter(secs(1))]);
    }
    let host = started(&log, group(&log, Strategy::OneForAll)).await;
    sleep(secs(10)).await;
    assert!(
        host.health()
            .services()
            .iter()
            .all(|it| it.state == ServiceState::Running)
    );
    assert_eq!(
        log.take_calls(),
        "c.stop b.stop a.stop a.start b.start c.start"
    );
}

#[tokio::test(start_paused = true)]
async fn a_start_that_fails_in_a_restart_is_a_failure_of_that_service() {
    let log = Log::new();
    log.script("a.execute", [Act::FailAfter(secs(1))])
        .script("b.start", [Act::Succeed, Act::Fail]);
    let _host = started(&log, group(&log, Strategy::RestForOne)).await;
    sleep(secs(10)).await;
    assert_eq!(
        log.take_calls(),
        "c.stop b.stop a.stop a.start b.start b.start c.start"
    );
}

#[tokio::test(start_paused = true)]
async fn past_a_limit_the_supervisor_fails_and_stops_the_host() {
    let log = Log::new();
    log.script("b.execute", [Act::FailAfter(secs(1)); 3]);
    let host = started(&log, group(&log, Strategy::OneForOne)).await;
    host.lifetime().stopped().await;
    assert_eq!(
        failures(&host.stop().await.unwrap_err()),
        [("b", Phase::Execute, Error)]
    );
    assert_eq!(host.health().service("group").unwrap().failures, 1);
}

#[tokio::test(start_paused = true)]
async fn an_outer_supervisor_restarts_a_failed_one_with_a_fresh_quota() {
    let log = Log::new();
    log.script("b.execute", [Act::FailAfter(secs(1)); 5]);
    let mut outer = Supervisor::new("outer", Strategy::RestForOne).default_restart(steadily());
    outer.add_hosted_service(log.workers("before"));
    outer.add_hosted_service(group(&log, Strategy::OneForOne));
    let maker = log.clone();
    outer.add_hosted_service(factory(move || maker.hosted("after")));
    let host = started(&log, outer).await;
    sleep(secs(30)).await;
    let alone = "b.stop b.start b.stop b.start";
    let whole = "after.stop c.stop b.stop a.stop a.start b.start c.start after.start";
    assert_eq!(log.take_calls(), format!("{alone} {whole} {alone}"));
    let group = host.health().service("group").unwrap();
    assert_eq!(
        (group.supervisor.as_deref(), group.restarts),
        (Some("outer"), 1)
    );
    host.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_ignored_supervisor_that_fails_stops_only_its_own_services() {
    let log = Log::new();
    log.script("b.execute", [Act::FailAfter(secs(1))]);
    let mut group = Supervisor::new("group", Strategy::OneForOne);
    group.add_hosted_service(log.workers("a"));
    group
        .add_hosted_service(log.workers("b"))
        .escalate_failure();
    let mut host = Host::new();
    host.add_hosted_service(group).ignore_failure();
    host.add_hosted_service(log.worker("other"));
    host.start().await.unwrap();
    sleep(secs(10)).await;
    assert_eq!(
        log.take_calls(),
        "a.start b.start other.start b.stop a.stop"
    );
    assert_eq!(state(&host, "group"), ServiceState::Failed);
    host.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn its_services_keep_their_order_in_a_concurrent_host() {
    let log = Log::new();
    log.script("a.start", [Act::Take(secs(1))])
        .script("c.execute", [Act::Hang]);
    let mut host = Host::new();
    host.concurrent_start(true).concurrent_stop(true);
    host.add_hosted_service(group(&log, Strategy::OneForOne))
        .stop_timeout(secs(2));
    host.add_hosted_service(log.hosted("other"));
    let error = host.run_until(sleep(secs(10))).await.unwrap_err();
    assert_eq!(failures(&error), [("c", Phase::Stop, Aborted)]);
    assert_eq!(log.times("b.stop"), [12_250]);
    assert_eq!(
        log.take_calls(),
        "a.start other.start b.start c.start other.stop b.stop a.stop"
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_stopped_by_name_stays_stopped_while_its_siblings_restart() {
    let log = Log::new();
    log.script(
        "a.execute",
        [Act::FailAfter(secs(1)), Act::FailAfter(secs(1))],
    );
    let host = started(&log, group(&log, Strategy::OneForAll)).await;
    sleep(ms(1500)).await;
    host.services().stop("b").await.unwrap();
    sleep(secs(10)).await;
    assert_eq!(
        log.take_calls(),
        "c.stop b.stop a.stop a.start c.start c.stop a.stop a.start c.start"
    );
    assert_eq!(state(&host, "b"), ServiceState::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_crash_during_start_up_leaves_no_sibling_that_is_older_than_the_crashed_one() {
    let log = Log::new();
    log.script("a.execute", [Act::Fail])
        .script("b.start", [Act::Take(secs(5))]);
    let mut host = Host::new();
    host.add_hosted_service(group(&log, Strategy::RestForOne));
    host.start().await.unwrap();
    sleep(secs(10)).await;
    assert!(
        log.take_calls()
            .ends_with("c.stop b.stop a.stop a.start b.start c.start")
    );
    assert!(
        host.health()
            .services()
            .iter()
            .all(|it| it.state == ServiceState::Running)
    );
}
