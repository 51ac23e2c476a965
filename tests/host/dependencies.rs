//! Start-up and shutdown in the order of the dependency graph.

use hostling::FailureKind::{Aborted, Error};
use hostling::{Host, Phase, ReadySignal, Strategy, Supervisor};
use tokio::time::{Instant, sleep};

use crate::probe::{Act, Log, failures, ms, secs, steadily};

/// Makes each start and stop of these services take a second.
fn slow(names: &[&str]) -> Log {
    let log = Log::new();
    for name in names {
        for call in ["start", "stop"] {
            log.script(&format!("{name}.{call}"), [Act::Take(secs(1)); 3]);
        }
    }
    log
}

fn seconds<const N: usize>(log: &Log, call: &str, names: [&str; N]) -> [u128; N] {
    names.map(|name| log.times(&format!("{name}.{call}")).last().unwrap() / 1000)
}

const SHOP: [&str; 4] = ["db", "cache", "indexer", "web"];

fn shop(log: &Log) -> Host {
    let mut host = Host::new();
    host.add_hosted_service(log.hosted("db"));
    host.add_hosted_service(log.hosted("cache")).independent();
    host.add_hosted_service(log.worker("indexer"))
        .depends_on(["db"]);
    host.add_hosted_service(log.hosted("web"));
    host
}

#[tokio::test(start_paused = true)]
async fn a_service_waits_for_what_it_names_or_else_for_everything_before_it() {
    let log = slow(&SHOP);
    shop(&log).run_until(sleep(secs(10))).await.unwrap();
    assert_eq!(seconds(&log, "start", SHOP), [0, 0, 1, 2]);
    assert_eq!(seconds(&log, "stop", SHOP), [12, 11, 11, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_concurrent_host_keeps_only_the_named_dependencies() {
    let log = slow(&SHOP);
    let mut host = shop(&log);
    host.concurrent_start(true).concurrent_stop(true);
    host.run_until(sleep(secs(10))).await.unwrap();
    assert_eq!(seconds(&log, "start", SHOP), [0, 0, 1, 0]);
    assert_eq!(seconds(&log, "stop", SHOP), [11, 10, 10, 10]);
}

#[tokio::test(start_paused = true)]
async fn the_phases_stay_barriers() {
    let log = Log::new();
    log.script("db.starting", [Act::Take(secs(3))])
        .script("db.start", [Act::Take(secs(2))])
        .script("cache.started", [Act::Succeed]);
    shop(&log).start().await.unwrap();
    assert_eq!(log.times("cache.start"), [3000]);
    assert_eq!(log.times("cache.started"), [5000]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_start_keeps_its_dependents_from_starting_and_rolls_back_the_rest() {
    let log = Log::new();
    log.script("db.start", [Act::FailAfter(secs(1))]);
    let error = shop(&log).start().await.unwrap_err();
    assert_eq!(failures(&error), [("db", Phase::Start, Error)]);
    assert_eq!(log.take_calls(), "db.start cache.start cache.stop");
}

#[tokio::test(start_paused = true)]
async fn a_hung_stop_holds_up_only_what_it_depends_on() {
    let log = Log::new();
    log.script("indexer.stop", [Act::Hang]);
    let error = shop(&log).run_until(sleep(secs(1))).await.unwrap_err();
    assert_eq!(failures(&error), [("indexer", Phase::Stop, Aborted)]);
    assert_eq!(log.times("cache.stop"), [1000]);
    assert_eq!(log.times("db.stop"), [26_250]);
}

#[tokio::test(start_paused = true)]
async fn a_ready_signal_holds_up_only_dependents() {
    let (log, warm) = (Log::new(), ReadySignal::new());
    let mut host = Host::new();
    host.add_hosted_service(log.worker("cache"))
        .ready_when(warm.clone());
    host.add_hosted_service(log.hosted("mail")).independent();
    host.add_hosted_service(log.hosted("web"))
        .depends_on(["cache"]);
    let (started, ()) = tokio::join!(host.start(), async {
        sleep(secs(4)).await;
        warm.ready();
    });
    started.unwrap();
    assert_eq!(seconds(&log, "start", ["mail", "web"]), [0, 4]);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_or_later_name_is_refused_with_the_nearest() {
    for name in ["Databse", "later", "web"] {
        let log = Log::new();
        let mut host = Host::new();
        host.add_hosted_service(log.hosted("database"));
        host.add_hosted_service(log.hosted("web"))
            .depends_on([name]);
        host.add_hosted_service(log.hosted("later"));
        assert_eq!(
            host.start().await.unwrap_err().to_string(),
            format!(
                "web failed in setup: it depends on {name:?}, but no earlier service has that \
                 name; the nearest is \"database\""
            )
        );
        assert_eq!(log.take(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_cannot_name_the_supervisor_that_it_is_in() {
    let log = Log::new();
    let mut inner = Supervisor::new("inner", Strategy::OneForOne);
    inner
        .add_hosted_service(log.workers("a"))
        .depends_on(["inner"]);
    let mut outer = Supervisor::new("outer", Strategy::OneForOne);
    outer.add_hosted_service(inner);
    let mut host = Host::new();
    host.add_hosted_service(outer);
    let error = host.start().await.unwrap_err();
    assert_eq!(failures(&error), [("a", Phase::Setup, Error)]);
}

#[tokio::test(start_paused = true)]
async fn independent_services_of_a_supervisor_start_restart_and_stop_side_by_side() {
    let workers = ["w1", "w2", "w3"];
    let log = slow(&["migrate", "w1", "w2", "w3"]);
    log.script("w2.execute", [Act::AwaitToken, Act::FailAfter(secs(6))]);
    let mut group = Supervisor::new("workers", Strategy::OneForAll).default_restart(steadily());
    for name in workers {
        group.add_hosted_service(log.workers(name)).independent();
    }
    let mut host = Host::new();
    host.add_hosted_service(log.hosted("migrate"));
    host.add_hosted_service(group).depends_on(["migrate"]);
    host.add_hosted_service(log.hosted("web"))
        .depends_on(["w3"]);
    host.start().await.unwrap();
    assert_eq!(seconds(&log, "start", workers), [1; 3]);
    assert_eq!(log.times("web.start"), [2000]);

    host.services().restart("workers").await.unwrap();
    assert_eq!(seconds(&log, "stop", workers), [2; 3]);
    assert_eq!(seconds(&log, "start", workers), [3; 3]);

    sleep(secs(16)).await;
    assert_eq!(seconds(&log, "stop", workers), [10; 3]);
    assert_eq!(seconds(&log, "start", workers), [12; 3]);
    assert_eq!(log.times("web.start"), [2000, 4000]);

    host.stop().await.unwrap();
    assert_eq!(seconds(&log, "stop", workers), [20; 3]);
    assert_eq!(log.times("migrate.stop"), [21_000]);
}

/// Each service names all those of the layer before.
fn layered(log: &Log, layers: usize, width: usize, call: &str, act: Act) -> Host {
    let mut host = Host::new();
    let mut below = Vec::new();
    for layer in 0..layers {
        let names = Vec::from_iter((0..width).map(|place| format!("{layer}-{place}")));
        for name in &names {
            log.script(&format!("{name}.{call}"), [act]);
            host.add_hosted_service(log.hosted(name)).depends_on(&below);
        }
        below = names;
    }
    host
}

#[tokio::test(start_paused = true)]
async fn fifty_services_in_five_layers_take_the_time_of_five() {
    let log = Log::new();
    let mut host = layered(&log, 5, 10, "start", Act::Take(ms(100)));
    host.start().await.unwrap();
    log.note("started");
    assert_eq!(log.times("started"), [500]);
}

#[tokio::test(start_paused = true)]
async fn a_deep_graph_of_hung_services_still_stops_within_28_seconds() {
    let log = Log::new();
    let mut host = layered(&log, 40, 2, "stop", Act::Hang);
    host.start().await.unwrap();
    let began = Instant::now();
    assert_eq!(host.stop().await.unwrap_err().failures().len(), 80);
    assert!(began.elapsed() < secs(28), "{:?}", began.elapsed());
    assert_eq!(log.take_calls().matches(".stop").count(), 80);
}

#[tokio::test(start_paused = true)]
async fn a_chain_of_ten_thousand_names_needs_no_deep_stack() {
    let log = Log::new();
    let mut host = layered(&log, 10_000, 1, "start", Act::Succeed);
    host.start().await.unwrap();
    host.services().stop("0-0").await.unwrap();
    assert!(log.take().ends_with("1-0.stop 0-0.stop"));
}

#[tokio::test(start_paused = true)]
async fn naming_a_refused_service_is_not_a_second_mistake() {
    let (log, mut host) = (Log::new(), Host::new());
    host.add_hosted_service(log.hosted("api"))
        .depends_on(["db"]);
    host.add_hosted_service(log.hosted("web"))
        .depends_on(["api"]);
    let error = host.start().await.unwrap_err();
    let services = error.failures().iter().map(|it| it.service());
    assert_eq!(Vec::from_iter(services), ["api"]);
    assert_eq!(log.take(), "");
}
