//! What can be added, under which name, and with which settings.

use std::time::Duration;

use hostling::config::Config;
use hostling::{
    BackgroundService, CancellationToken, FailureKind, Host, HostedService, Phase, Result,
    async_trait, factory, service_fn,
};
use tokio::time::sleep;

use crate::probe::{Act, Log, failures, secs, steadily};

struct Plain<T>(std::marker::PhantomData<T>);

#[async_trait]
impl<T: Send + 'static> BackgroundService for Plain<T> {
    async fn execute(&mut self, _: CancellationToken) -> Result<()> {
        Ok(())
    }
}

fn names(host: &Host) -> Vec<String> {
    host.health()
        .services()
        .into_iter()
        .map(|it| it.name)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn both_traits_are_taken_plain_boxed_or_from_a_factory() {
    let log = Log::new();
    let mut host = Host::new();
    host.add_hosted_service(log.hosted("a"));
    host.add_hosted_service(log.worker("b"));
    host.add_hosted_service(Box::new(log.hosted("c")));
    host.add_hosted_service(Box::new(log.hosted("d")) as Box<dyn HostedService>);
    host.add_hosted_service(Box::new(log.worker("e")) as Box<dyn BackgroundService>);
    let maker = log.clone();
    host.add_hosted_service(factory(move || maker.hosted("f")));
    host.start().await.unwrap();
    assert_eq!(
        log.take_calls(),
        "a.start b.start c.start d.start e.start f.start"
    );
    host.stop().await.unwrap();
    assert_eq!(
        log.take_calls(),
        "f.stop e.stop d.stop c.stop b.stop a.stop"
    );
}

#[test]
fn services_of_one_type_are_all_kept_under_distinct_names() {
    let mut host = Host::new();
    for _ in 0..3 {
        host.add_hosted_service(Plain::<Vec<String>>(Default::default()));
    }
    host.add_hosted_service(Plain::<u8>(Default::default()))
        .name("mine");
    let plain = "Plain<Vec<String>>";
    assert_eq!(
        names(&host),
        [plain, &format!("{plain}#2"), &format!("{plain}#3"), "mine"]
    );
}

#[tokio::test]
async fn a_type_declared_in_an_async_function_has_its_plain_name() {
    struct Local;
    let mut host = Host::new();
    host.add_hosted_service(Plain::<Local>(Default::default()));
    assert_eq!(names(&host), ["Plain<Local>"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_is_reported_before_any_service_starts() {
    type Mistake = fn(&mut Host, &Log);
    let mistakes: [(Mistake, &str); 6] = [
        (
            |host, log| drop(host.add_hosted_service(log.worker("b")).name("a")),
            "two services",
        ),
        (
            |host, log| drop(host.add_hosted_service(log.worker(" "))),
            "blank",
        ),
        (
            |host, _| _ = host.unready_delay(secs(25)),
            "shorter than the shutdown timeout",
        ),
        (|host, _| _ = host.start_timeout(secs(0)), "start timeout"),
        (
            |host, log| {
                drop(
                    host.add_hosted_service(log.workers("b"))
                        .restart(steadily().limit(1, secs(0))),
                )
            },
            "window",
        ),
        (
            |host, _| {
                drop(
                    host.add_hosted_service(service_fn("b", |_| async { Ok(()) }))
                        .restart_in_place(steadily()),
                )
            },
            "factory",
        ),
    ];
    for (mistake, message) in mistakes {
        let log = Log::new();
        let mut host = Host::new();
        host.add_hosted_service(log.hosted("a"));
        mistake(&mut host, &log);
        let error = host.start().await.unwrap_err();
        assert_eq!(error.failures()[0].phase(), Phase::Setup);
        assert!(error.to_string().contains(message), "{error}");
        assert_eq!(log.take_calls(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_mean_never() {
    let log = Log::new();
    log.script("a.start", [Act::Take(secs(100))])
        .script("a.stop", [Act::Take(secs(100))]);
    let mut host = Host::new();
    host.start_timeout(Duration::MAX)
        .shutdown_timeout(Duration::MAX);
    host.add_hosted_service(log.hosted("a"))
        .stop_timeout(Duration::MAX);
    host.run_until(sleep(secs(200))).await.unwrap();
    assert_eq!(log.take(), "a.start a.stop");
}

#[tokio::test(start_paused = true)]
async fn the_host_section_of_the_configuration_applies() {
    let config: Config =
        "[host]\nshutdown_timeout = '3s'\nunready_delay = '1s'\nconcurrent_start = true"
            .parse()
            .unwrap();
    let log = Log::new();
    log.script("a.start", [Act::Take(secs(1))])
        .script("b.stop", [Act::AwaitToken]);
    let mut host = Host::with_config(config).unwrap();
    host.add_hosted_service(log.hosted("a"));
    host.add_hosted_service(log.hosted("b"));
    host.run_until(sleep(secs(10))).await.unwrap_err();
    assert_eq!(log.times("b.start"), [0]);
    assert_eq!(log.times("b.stop"), [11_000]);
    assert_eq!(log.times("a.stop"), [13_000]);

    let misspelt = Host::with_config("[host]\nshutdown_timeot = '3s'".parse().unwrap());
    assert!(
        misspelt
            .unwrap_err()
            .to_string()
            .contains("shutdown_timeout")
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_added_to_a_started_host_starts_or_fails_it() {
    let log = Log::new();
    log.script("b.start", [Act::FailAfter(secs(1))]);
    let mut host = Host::new();
    host.start().await.unwrap();
    host.add_hosted_service(log.hosted("a"));
    host.add_hosted_service(log.hosted("b"));
    host.lifetime().stopped().await;
    let error = host.stop().await.unwrap_err();
    assert_eq!(failures(&error), [("b", Phase::Start, FailureKind::Error)]);
    assert_eq!(log.take(), "a.start b.start a.stop");
}

#[tokio::test(start_paused = true)]
async fn a_host_can_run_in_a_spawned_task() {
    fn is_send(_: impl Future + Send) {}
    is_send(Host::new().run());
    let host = Host::new();
    let lifetime = host.lifetime();
    let running = tokio::spawn(host.run_until(std::future::pending::<()>()));
    assert!(lifetime.started().await);
    assert_eq!(lifetime.shutdown_deadline(), None);
    lifetime.stop();
    assert!(lifetime.is_stopping());
    assert_eq!(
        lifetime.shutdown_deadline(),
        Some(tokio::time::Instant::now() + secs(25))
    );
    running.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_fails_the_run_and_not_the_rest_of_the_set_up() {
    let log = Log::new();
    let mut host = Host::new();
    host.add_hosted_service(log.worker("a"));
    host.add_hosted_service(log.worker("b")).name("a");
    host.services().add(log.worker("c")).await.unwrap();
    host.add_hosted_service(log.worker(" "));
    let error = host.run_until(sleep(secs(1))).await.unwrap_err();
    let bad = |name| (name, Phase::Setup, FailureKind::Error);
    assert_eq!(failures(&error), [bad("a"), bad(" ")]);
    assert_eq!(log.take(), "");
}
