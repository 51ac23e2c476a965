//! The stream of service events, and the times in a snapshot.

use futures_util::StreamExt;
use hostling::jiff::Timestamp;
use hostling::{Host, ReadySignal, ServiceEventKind as Kind, ServiceEvents, Strategy, Supervisor};
use tokio::time::sleep;

use crate::probe::{Act, Log, secs, steadily};

fn simulated() -> Host {
    let host = Host::new();
    host.simulate_clock(Timestamp::UNIX_EPOCH);
    host
}

/// Each event as `SECOND SERVICE WHAT`, up to the end of the stream.
async fn story(events: ServiceEvents) -> Vec<String> {
    let lines = events.map(|event| {
        let what = match event.kind {
            Kind::Started { took, .. } => format!("started in {}", took.as_secs()),
            Kind::Stopped { took, .. } => format!("stopped in {}", took.as_secs()),
            Kind::Failed(failure) => format!("failed in {}", failure.phase()),
            Kind::Restarting {
                delay, in_a_row, ..
            } => format!("restart {in_a_row} in {}", delay.as_secs()),
            Kind::GaveUp { .. } => "given up".to_owned(),
            other => format!("{other:?}").to_lowercase(),
        };
        format!("{} {} {what}", event.at.as_second(), event.service)
    });
    lines.collect().await
}

#[tokio::test(start_paused = true)]
async fn events_tell_a_services_life_and_end_with_the_host() {
    let log = Log::new();
    log.script("a.start", [Act::Take(secs(2))])
        .script("a.execute", [Act::FailAfter(secs(3)), Act::Take(secs(1))])
        .script("a.stop", [Act::Succeed, Act::Take(secs(4))]);
    let mut host = simulated();
    let health = host.health();
    let events = health.events();
    host.add_hosted_service(log.workers("a"))
        .restart(steadily());
    host.run_until(sleep(secs(10))).await.unwrap();
    let expected = [
        "0 a starting",
        "2 a started in 2",
        "5 a failed in execute",
        "5 a restart 1 in 1",
        "5 a stopping",
        "5 a stopped in 0",
        "6 a starting",
        "6 a started in 0",
        "7 a finished",
        "10 a stopping",
        "14 a stopped in 4",
    ];
    assert_eq!(story(events).await, expected);
    assert_eq!(health.service("a").unwrap().stop_took, Some(secs(4)));
    assert!(health.events().recv().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_is_counted_up_to_its_supervisor() {
    let log = Log::new();
    log.script("a.execute", [Act::FailAfter(secs(1)); 3]);
    let twice = steadily().limit(2, secs(60));
    let mut group = Supervisor::new("group", Strategy::OneForOne).default_restart(twice);
    group.add_hosted_service(log.workers("a"));
    let mut host = simulated();
    let events = host.health().events();
    host.add_hosted_service(group);
    host.run_until(sleep(secs(60))).await.unwrap_err();
    let mut story = story(events).await;
    story.retain(|line| {
        ["restart", "given", "group"]
            .iter()
            .any(|it| line.contains(it))
    });
    let expected = [
        "1 a restart 1 in 1",
        "3 a restart 2 in 1",
        "5 a given up",
        "5 group failed in execute",
    ];
    assert_eq!(story, expected);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_has_the_times_of_the_start_the_last_failure_and_the_next_restart() {
    let (log, warm) = (Log::new(), ReadySignal::new());
    log.script("a.execute", [Act::FailAfter(secs(5))])
        .script("a.stop", [Act::Take(secs(2))]);
    let mut host = simulated();
    host.add_hosted_service(log.workers("a"))
        .restart(steadily())
        .ready_when(warm.clone());
    let (started, ()) = tokio::join!(host.start(), async {
        sleep(secs(3)).await;
        warm.ready();
    });
    started.unwrap();
    let times = || {
        let service = host.health().service("a").unwrap();
        assert_eq!(service.start_took, Some(secs(3)));
        [service.last_failed_at, service.next_restart_at].map(|it| Some(it?.as_second()))
    };
    assert_eq!(times(), [None, None]);
    sleep(secs(9) / 2).await;
    assert_eq!(times(), [Some(5), Some(8)]);
    sleep(secs(1)).await;
    assert_eq!(times(), [Some(5), None]);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_does_not_read_holds_up_nothing_and_is_told_what_it_missed() {
    let log = Log::new();
    let mut host = Host::new();
    let mut events = host.health().events();
    for number in 0..65_537 {
        host.add_hosted_service(log.hosted(&number.to_string()));
    }
    host.start().await.unwrap();
    host.stop().await.unwrap();
    assert_eq!(events.missed(), 4);
    // The oldest are those of the first two starts.
    assert_eq!(events.recv().await.unwrap().service, "2");
    assert_eq!(events.count().await, 262_143);
}
