//! Snapshots, checks and probes.

use anyhow::bail;
use hostling::HealthStatus::{Degraded, Healthy, Unhealthy};
use hostling::{CheckOutcome, Host, ServiceState};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::probe::{Act, Log, ms, secs, state, steadily};

#[tokio::test(start_paused = true)]
async fn a_deploy_goes_unready_waits_the_delay_and_then_stops() {
    let log = Log::new();
    log.script("web.start", [Act::Take(secs(2))]);
    let mut host = Host::new();
    host.unready_delay(secs(5));
    host.add_hosted_service(log.worker("web"));
    let (health, lifetime) = (host.health(), host.lifetime());
    let probes = async || {
        (
            health.readiness().await.is_ok(),
            health.liveness().await.is_ok(),
        )
    };
    let watch = async {
        sleep(secs(1)).await;
        assert_eq!(probes().await, (false, true));
        lifetime.started().await;
        assert_eq!(probes().await, (true, true));
        lifetime.stop();
        assert_eq!(probes().await, (false, true));
        sleep(ms(4900)).await;
        assert_eq!(health.service("web").unwrap().state, ServiceState::Running);
    };
    tokio::join!(host.run_until(std::future::pending::<()>()), watch)
        .0
        .unwrap();
    assert_eq!(log.times("web.stop"), [7000]);
    assert_eq!(probes().await, (false, false));
}

#[tokio::test(start_paused = true)]
async fn a_host_that_was_never_ready_skips_the_delay() {
    let log = Log::new();
    log.script("b.start", [Act::Fail]);
    let mut host = Host::new();
    host.unready_delay(secs(5));
    host.add_hosted_service(log.hosted("a"));
    host.add_hosted_service(log.hosted("b"));
    host.start().await.unwrap_err();
    assert_eq!(log.times("a.stop"), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_shows_state_restarts_last_error_and_start_time() {
    let log = Log::new();
    log.script("a.execute", [Act::FailAfter(secs(9))]);
    let mut host = Host::new();
    host.simulate_clock("2030-01-01T00:00:00Z".parse().unwrap());
    host.add_hosted_service(log.workers("a"))
        .restart(steadily());
    assert_eq!(state(&host, "a").to_string(), "pending");
    host.start().await.unwrap();
    sleep(ms(9500)).await;
    assert_eq!(host.health().readiness().await.status, Degraded);
    sleep(secs(5)).await;
    assert_eq!(host.health().readiness().await.status, Healthy);
    let expected = json!([{
        "name": "a", "supervisor": null, "state": "running", "restarts": 1, "failures": 1,
        "last_error": "failed in execute: a.execute broke", "started_at": "2030-01-01T00:00:10Z",
        "last_failed_at": "2030-01-01T00:00:09Z", "next_restart_at": null,
        "start_seconds": 0.0, "stop_seconds": 0.0,
    }]);
    assert_eq!(json!(host.health().services()), expected);
}

#[tokio::test(start_paused = true)]
async fn checks_run_side_by_side_and_errors_panics_and_timeouts_are_unhealthy() {
    let mut host = Host::new();
    let health = host.health();
    health.add_check("slow", || async {
        sleep(secs(4)).await;
        Ok(CheckOutcome::degraded("busy"))
    });
    health.add_check("error", || async { bail!("refused") });
    health.add_check("panic", || async { panic!("boom") });
    health.add_check("hung", std::future::pending);
    health
        .add_check("brief", std::future::pending)
        .timeout(secs(1));
    host.start().await.unwrap();
    let began = Instant::now();
    let report = health.readiness().await;
    assert_eq!((report.status, began.elapsed().as_secs()), (Unhealthy, 5));
    let messages: Vec<_> = report
        .checks
        .iter()
        .filter_map(|it| it.message.as_deref())
        .collect();
    assert_eq!(
        messages,
        [
            "busy",
            "refused",
            "panicked: boom",
            "timed out after 5s",
            "timed out after 1s"
        ]
    );

    assert!(
        ["error", "panic", "hung"]
            .iter()
            .all(|name| health.remove_check(name))
    );
    health.add_check("brief", || async { Ok(CheckOutcome::healthy()) });
    let report = health.readiness().await;
    assert_eq!(
        (report.status, report.is_ok(), report.checks.len()),
        (Degraded, true, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn only_marked_checks_count_for_liveness() {
    let mut host = Host::new();
    host.start().await.unwrap();
    let failing = || async { Ok(CheckOutcome::unhealthy("down")) };
    host.health().add_check("database", failing);
    assert!(host.health().liveness().await.is_ok());
    host.health().add_check("deadlock", failing).liveness();
    assert!(!host.health().liveness().await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_probe_in_flight_is_unready_as_soon_as_shutdown_begins() {
    let mut host = Host::new();
    let health = host.health();
    health.add_check("slow", std::future::pending);
    host.start().await.unwrap();
    let (report, _) = tokio::join!(health.readiness(), host.stop());
    assert_eq!(report.checks[0].message.as_deref(), Some("stopping"));
}
