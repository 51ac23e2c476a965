//! Adding, stopping, restarting and removing services while the host runs.

use hostling::FailureKind::{Aborted, Error};
use hostling::{
    BackgroundService, CancellationToken, ControlError, Host, Phase, Result, ServiceState,
    Strategy, Supervisor, async_trait, service_fn,
};
use tokio::time::sleep;

use crate::probe::{Act, Log, failures, ms, secs, state, steadily};

async fn running() -> (Host, Log) {
    let mut host = Host::new();
    host.start().await.unwrap();
    (host, Log::new())
}

#[tokio::test(start_paused = true)]
async fn an_added_service_gets_every_hook_and_stops_first() {
    let log = Log::new();
    for hook in ["starting", "started", "stopping", "stopped"] {
        log.script(&format!("b.{hook}"), [Act::Succeed]);
    }
    let mut host = Host::new();
    host.services().add(log.hosted("a")).await.unwrap();
    assert!(matches!(
        host.services().stop("a").await,
        Err(ControlError::NotRunning)
    ));
    host.start().await.unwrap();
    host.services().add(log.hosted("b")).await.unwrap();
    assert_eq!(log.take(), "a.start b.starting b.start b.started");
    host.stop().await.unwrap();
    assert_eq!(log.take(), "b.stopping b.stop a.stop b.stopped");
}

#[tokio::test(start_paused = true)]
async fn a_stopped_service_is_not_stopped_again_and_can_be_restarted() {
    let (host, log) = running().await;
    let services = host.services();
    services.add(log.worker("a")).await.unwrap();
    let (first, second) = tokio::join!(services.stop("a"), services.stop("a"));
    first.and(second).unwrap();
    assert_eq!(state(&host, "a"), ServiceState::Stopped);
    services.restart("a").await.unwrap();
    services.restart("a").await.unwrap();
    assert_eq!(host.health().service("a").unwrap().restarts, 2);
    services.stop("a").await.unwrap();
    host.stop().await.unwrap();
    assert_eq!(log.take_calls(), ["a.start a.stop"; 3].join(" "));
}

#[tokio::test(start_paused = true)]
async fn a_failed_add_is_rolled_back_and_the_host_goes_on() {
    let (host, log) = running().await;
    log.script("b.start", [Act::Fail]);
    let mut group = Supervisor::new("group", Strategy::OneForOne);
    for name in ["a", "b", "c"] {
        group.add_hosted_service(log.workers(name));
    }
    let Err(ControlError::Failed(error)) = host.services().add(group).await else {
        panic!("the add should fail");
    };
    assert_eq!(failures(&error), [("b", Phase::Start, Error)]);
    assert_eq!(log.take_calls(), "a.start b.start a.stop");
    assert_eq!(host.health().services(), []);
    host.services().add(log.worker("b")).await.unwrap();
    host.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn refusals_say_why() {
    let (host, log) = running().await;
    let services = host.services();
    let mut group = Supervisor::new("group", Strategy::OneForOne);
    group.add_hosted_service(log.workers("a"));
    services.add(group).await.unwrap();
    services
        .add(service_fn("once", |_| async { Ok(()) }))
        .await
        .unwrap();
    assert!(matches!(
        services.add(log.worker("a")).await,
        Err(ControlError::NameTaken(_))
    ));
    assert!(matches!(
        services.stop("z").await,
        Err(ControlError::Unknown(_))
    ));
    assert!(matches!(
        services.remove("a").await,
        Err(ControlError::Supervised(_))
    ));
    assert!(matches!(
        services.restart("once").await,
        Err(ControlError::NeedsFactory(_))
    ));
    services.remove("group").await.unwrap();
    services
        .add_with(log.worker("z"), |options| options.name("a"))
        .await
        .unwrap();
    host.lifetime().stop();
    assert!(matches!(
        services.restart("a").await,
        Err(ControlError::HostStopping)
    ));
}

#[tokio::test(start_paused = true)]
async fn a_stop_cuts_short_a_start_and_a_back_off() {
    let (host, log) = running().await;
    let services = host.services();
    log.script("a.start", [Act::AwaitToken])
        .script("b.execute", [Act::Fail]);
    services
        .add_with(log.workers("b"), |it| it.restart(steadily()))
        .await
        .unwrap();
    let (added, stopped) = tokio::join!(services.add(log.worker("a")), async {
        sleep(ms(500)).await;
        services.stop("a").await.and(services.stop("b").await)
    });
    assert!(matches!(added, Err(ControlError::Superseded)));
    stopped.unwrap();
    sleep(secs(10)).await;
    assert_eq!(
        (log.times("b.start").len(), log.times("a.stop").len()),
        (1, 0)
    );
    assert_eq!(state(&host, "b"), ServiceState::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_failure_to_stop_goes_to_the_caller_and_not_to_the_host() {
    let (host, log) = running().await;
    log.script("a.execute", [Act::FailAtToken])
        .script("b.execute", [Act::Hang]);
    for (name, failure) in [
        ("a", (Phase::Execute, Error)),
        ("b", (Phase::Stop, Aborted)),
    ] {
        host.services().add(log.workers(name)).await.unwrap();
        let Err(ControlError::Failed(error)) = host.services().stop(name).await else {
            panic!("the stop should fail");
        };
        assert_eq!(failures(&error), [(name, failure.0, failure.1)]);
        host.services().restart(name).await.unwrap();
    }
    host.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_request_goes_ahead_when_its_future_is_dropped() {
    let (host, log) = running().await;
    log.script("a.stop", [Act::Take(secs(2))]);
    let services = host.services();
    services.add(log.hosted("a")).await.unwrap();
    assert!(
        tokio::time::timeout(secs(1), services.restart("a"))
            .await
            .is_err()
    );
    sleep(secs(5)).await;
    assert_eq!(log.take(), "a.start a.stop a.start");
}

#[tokio::test(start_paused = true)]
async fn a_request_during_start_up_waits_for_it() {
    let log = Log::new();
    log.script("a.start", [Act::Take(secs(5))]);
    let mut host = Host::new();
    host.add_hosted_service(log.hosted("a"));
    host.add_hosted_service(log.worker("b"));
    let services = host.services();
    let request = async { services.restart("b").await.unwrap() };
    host.run_until(request).await.unwrap();
    assert_eq!(
        log.take_calls(),
        "a.start b.start b.stop b.start b.stop a.stop"
    );
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_shutdown_overtakes_leaves_the_service_its_stop() {
    let log = Log::new();
    log.script("a.start", [Act::Take(secs(5))]);
    let mut host = Host::new();
    host.add_hosted_service(log.hosted("a"));
    let services = host.services();
    let (run, removed) = tokio::join!(host.run_until(sleep(secs(2))), async {
        sleep(secs(1)).await;
        services.remove("a").await
    });
    run.unwrap();
    assert!(matches!(removed, Err(ControlError::HostStopping)));
    assert_eq!(log.take(), "a.start a.stop");
}

#[tokio::test(start_paused = true)]
async fn a_removed_supervisor_frees_the_numbers_of_its_twins() {
    let (host, log) = running().await;
    for _ in 0..2 {
        let mut group = Supervisor::new("group", Strategy::OneForOne);
        group.add_hosted_service(log.workers("a"));
        group.add_hosted_service(log.workers("a"));
        host.services().add(group).await.unwrap();
        let twin = host.health().service("a#2").unwrap();
        assert_eq!(twin.supervisor.as_deref(), Some("group"));
        host.services().remove("group").await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_drop_of_a_removed_service_is_not_taken_for_shutdown() {
    struct Fragile;

    #[async_trait]
    impl BackgroundService for Fragile {
        async fn execute(&mut self, _: CancellationToken) -> Result<()> {
            Ok(())
        }
    }

    impl Drop for Fragile {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new("boom"));
        }
    }

    let (host, _) = running().await;
    host.services().add(Fragile).await.unwrap();
    host.services().remove("Fragile").await.unwrap();
    host.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_service_that_says_it_runs_once_is_left_running_by_a_restart() {
    struct Once;

    #[async_trait]
    impl BackgroundService for Once {
        async fn execute(&mut self, token: CancellationToken) -> Result<()> {
            token.cancelled().await;
            Ok(())
        }

        fn runs_once(&self) -> bool {
            true
        }
    }

    let (host, _) = running().await;
    host.services().add(Once).await.unwrap();
    let refusal = host.services().restart("Once").await.unwrap_err();
    assert!(matches!(refusal, ControlError::NeedsFactory(_)));
    assert_eq!(state(&host, "Once"), ServiceState::Running);
}

#[tokio::test(start_paused = true)]
async fn a_service_can_await_its_own_stop() {
    let (host, _) = running().await;
    let services = host.services();
    let quitter = service_fn("quitter", move |token| async move {
        services.stop("quitter").await?;
        token.cancelled().await;
        Ok(())
    });
    host.services().add(quitter).await.unwrap();
    sleep(ms(1)).await;
    assert_eq!(state(&host, "quitter"), ServiceState::Stopped);
    host.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_request_from_inside_start_is_carried_out_after_start_up() {
    struct Restarter(hostling::Services);

    #[async_trait]
    impl BackgroundService for Restarter {
        async fn start(&mut self, _: CancellationToken) -> Result {
            Ok(self.0.restart("b").await?)
        }

        async fn execute(&mut self, _: CancellationToken) -> Result {
            Ok(())
        }
    }

    let (log, mut host) = (Log::new(), Host::new());
    host.add_hosted_service(Restarter(host.services()));
    host.add_hosted_service(log.worker("b"));
    let run = host.run_until(sleep(secs(1)));
    run.await.unwrap();
    assert_eq!(log.take_calls(), "b.start b.stop b.start b.stop");
}
