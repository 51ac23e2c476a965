//! What the reports of the scheduler, the host and the throttle look like as JSON.

use std::time::Duration;

use hostling::scheduler::JobSpec;
use hostling::throttle::{Limits, Rate, Throttle};
use hostling::{CheckOutcome, HealthReport, Result, ServiceSnapshot, service_fn};
use serde_json::{from_value, json};
use tokio::time::sleep;

use crate::stage::Stage;

const SPAN: Duration = Duration::from_millis(1500);

#[tokio::test(start_paused = true)]
async fn every_report_gives_its_durations_in_seconds() -> Result {
    let mut stage = Stage::new();
    let health = stage.host.health();
    health.add_check("slow", || async {
        sleep(SPAN).await;
        Ok(CheckOutcome::healthy())
    });
    let service = service_fn("idle", |_| async { Ok(()) });
    stage.host.add_hosted_service(service);
    let job = JobSpec::new("a", |_| async {
        sleep(SPAN).await;
        Ok(())
    });
    let paced = Limits::new().rate(Rate::new(2, SPAN));
    stage
        .start([job.timeout(2 * SPAN).per_partition(paced)])
        .await?;
    stage.scheduler.enqueue("a").await?.outcome().await?;

    let job = json!(stage.scheduler.job("a").await?);
    assert_eq!(job["timeout_seconds"], 3.0);
    assert_eq!(
        job["per_partition"],
        json!({ "rate": { "count": 2, "per_seconds": 1.5 } })
    );
    let history = json!(stage.scheduler.history("a").await?);
    assert_eq!(history[0]["duration_seconds"], 1.5);

    let report = health.readiness().await;
    assert_eq!(json!(report)["checks"][0]["duration_seconds"], 1.5);
    assert_eq!(from_value::<HealthReport>(json!(report))?, report);

    let service = health.service("idle").unwrap();
    assert_eq!(json!(service)["start_seconds"], 0.0);
    assert_eq!(json!(service).get("stop_seconds"), Some(&json!(null)));
    assert_eq!(from_value::<ServiceSnapshot>(json!(service))?, service);

    let throttle = Throttle::new(Limits::new().spacing(SPAN))?;
    throttle.pause_for(SPAN);
    assert_eq!(json!(throttle.stats())["paused_seconds"], 1.5);
    assert_eq!(
        json!(throttle.stats())["limits"],
        json!({ "spacing_seconds": 1.5 })
    );
    Ok(())
}

#[test]
fn reports_that_the_first_release_wrote_are_read() -> Result {
    let report: HealthReport = from_value(json!({
        "status": "healthy",
        "checks": [{
            "name": "db", "status": "healthy", "message": null,
            "duration": { "secs": 1, "nanos": 500_000_000 },
        }],
    }))?;
    assert_eq!(report.checks[0].duration, SPAN);
    let service: ServiceSnapshot = from_value(json!({
        "name": "a", "supervisor": null, "state": "running", "restarts": 0, "failures": 0,
        "last_error": null, "started_at": "2030-01-01T00:00:10Z",
    }))?;
    assert_eq!(service.start_took, None);
    Ok(())
}

#[test]
fn a_negative_duration_is_refused() {
    let check = json!({ "name": "db", "status": "healthy", "duration_seconds": -1 });
    assert!(from_value::<hostling::CheckReport>(check).is_err());
}
