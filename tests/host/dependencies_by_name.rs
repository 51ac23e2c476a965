//! Requests by name for services that others depend on.

use hostling::ServiceState::{Finished, Running, Stopped};
use hostling::{ControlError, Host, ReadySignal, service_fn};
use tokio::time::sleep;

use crate::probe::{Act, Log, secs, state, steadily};

/// `web` names `api`, which names `db`. `other` names nothing.
async fn started(log: &Log) -> Host {
    let mut host = Host::new();
    host.add_hosted_service(log.workers("db"))
        .restart(steadily());
    host.add_hosted_service(log.worker("api"))
        .depends_on(["db"]);
    host.add_hosted_service(log.hosted("web"))
        .depends_on(["api"]);
    host.add_hosted_service(log.hosted("other"));
    host.start().await.unwrap();
    sleep(secs(1)).await;
    log.take();
    host
}

#[tokio::test(start_paused = true)]
async fn dependents_stop_first_and_come_back_with_their_dependency() {
    let log = Log::new();
    let host = started(&log).await;
    let services = host.services();
    services.stop("db").await.unwrap();
    assert_eq!(log.take_calls(), "web.stop api.stop db.stop");
    assert_eq!(state(&host, "web"), Stopped);

    let refusal = services.restart("web").await.unwrap_err().to_string();
    assert_eq!(refusal, r#""web" depends on "api", which has been stopped"#);
    let added = services.add_with(log.hosted("late"), |it| it.depends_on(["db"]));
    assert!(matches!(
        added.await,
        Err(ControlError::DependencyStopped { .. })
    ));

    services.restart("db").await.unwrap();
    assert_eq!(log.take_calls(), "db.start api.start web.start");
}

#[tokio::test(start_paused = true)]
async fn a_restart_goes_down_the_graph_and_up_again() {
    let log = Log::new();
    let host = started(&log).await;
    host.services().restart("api").await.unwrap();
    assert_eq!(log.take_calls(), "web.stop api.stop api.start web.start");
}

#[tokio::test(start_paused = true)]
async fn a_dependent_that_was_itself_stopped_stays_stopped() {
    let log = Log::new();
    let host = started(&log).await;
    host.services().stop("api").await.unwrap();
    host.services().stop("db").await.unwrap();
    log.take();
    host.services().restart("db").await.unwrap();
    assert_eq!(log.take_calls(), "db.start");
}

#[tokio::test(start_paused = true)]
async fn a_dependent_that_has_finished_is_not_run_again() {
    let log = Log::new();
    log.script("api.execute", [Act::Succeed]);
    let host = started(&log).await;
    host.services().restart("db").await.unwrap();
    assert_eq!(
        log.take_calls(),
        "web.stop api.stop db.stop db.start web.start"
    );
    assert_eq!(state(&host, "api"), Finished);
}

#[tokio::test(start_paused = true)]
async fn a_restart_is_refused_if_a_dependent_could_not_start_again() {
    let log = Log::new();
    let host = started(&log).await;
    let once = service_fn("once", |token| async move {
        token.cancelled().await;
        Ok(())
    });
    let services = host.services();
    let added = services.add_with(once, |it| it.depends_on(["web"]));
    added.await.unwrap();
    let refusal = services.restart("db").await;
    assert!(matches!(refusal, Err(ControlError::NeedsFactory(name)) if name == "once"));
    assert_eq!(log.take_calls(), "");
}

#[tokio::test(start_paused = true)]
async fn after_a_failed_restart_dependents_wait_for_the_policy() {
    let log = Log::new();
    let host = started(&log).await;
    log.script("db.start", [Act::Fail, Act::Fail]);
    let restarted = host.services().restart("db").await;
    assert!(matches!(restarted, Err(ControlError::Failed(_))));
    log.note("replied");
    sleep(secs(10)).await;
    assert_eq!(log.times("replied"), [1000]);
    assert_eq!(log.times("db.start"), [1000, 2000, 3000]);
    assert_eq!(log.times("web.start"), [3000]);
}

#[tokio::test(start_paused = true)]
async fn with_no_policy_a_failed_restart_leaves_dependents_stopped() {
    let log = Log::new();
    let host = started(&log).await;
    log.script("api.start", [Act::Fail]);
    host.services().restart("api").await.unwrap_err();
    sleep(secs(10)).await;
    assert_eq!(log.take_calls(), "web.stop api.stop api.start");
    host.services().restart("api").await.unwrap();
    assert_eq!(state(&host, "web"), Running);
}

#[tokio::test(start_paused = true)]
async fn a_crash_restarts_no_dependent() {
    let log = Log::new();
    log.script("db.execute", [Act::FailAfter(secs(5))]);
    let _host = started(&log).await;
    sleep(secs(10)).await;
    assert_eq!(log.take_calls(), "db.stop db.start");
}

#[tokio::test(start_paused = true)]
async fn a_service_is_removed_only_after_those_that_name_it() {
    let log = Log::new();
    let host = started(&log).await;
    let services = host.services();
    assert_eq!(
        services.remove("api").await.unwrap_err().to_string(),
        r#""api" cannot be removed, since "web" depends on it"#
    );
    for name in ["web", "api", "db"] {
        services.remove(name).await.unwrap();
    }
    assert_eq!(log.take_calls(), "web.stop api.stop db.stop");
}

#[tokio::test(start_paused = true)]
async fn a_service_added_later_waits_until_what_it_names_is_ready() {
    let (log, warm) = (Log::new(), ReadySignal::new());
    let mut host = Host::new();
    host.start().await.unwrap();
    host.add_hosted_service(log.worker("cache"))
        .ready_when(warm.clone());
    host.add_hosted_service(log.hosted("web"))
        .depends_on(["cache"]);
    sleep(secs(3)).await;
    warm.ready();
    log.seen("web.start").await;
    assert_eq!(log.times("web.start"), [3000]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_addition_stays_if_another_has_named_it() {
    let log = Log::new();
    let host = started(&log).await;
    let services = host.services();
    log.script("cache.start", [Act::FailAfter(secs(1))]);
    let (cache, search) = tokio::join!(
        biased;
        services.add(log.hosted("cache")),
        services.add_with(log.hosted("search"), |it| it.depends_on(["cache"])),
    );
    assert!(cache.is_err() && search.is_err());
    assert!(matches!(
        services.restart("search").await,
        Err(ControlError::DependencyStopped { .. })
    ));
    services.restart("cache").await.unwrap();
    assert_eq!(log.take_calls(), "cache.start cache.start search.start");
}
