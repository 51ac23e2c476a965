//! What Prometheus sees.

use hostling::scheduler::RunRequest;
use hostling::throttle::{Limits, Throttle};
use hostling::{factory, service_fn};

use crate::client::Client;
use crate::support::{echo_job, endless_job, eventually, host_with, idle_job, started_host, token};

/// Runs are counted a moment after they end.
async fn scrape_until(client: &Client, line: &str) -> String {
    let scrape = async || client.get("/metrics").await.body;
    eventually(line, async || scrape().await.lines().any(|it| it == line)).await;
    scrape().await
}

#[tokio::test]
async fn runs_failures_duration_lateness_and_queue_depth_are_reported() {
    let jobs = [echo_job("report"), endless_job("slow").max_concurrency(1)];
    let (host, address) = started_host(jobs).await;
    let (scheduler, client) = (host.scheduler(), Client::operator(address));
    scheduler.enqueue_many(["slow"; 3]).await.unwrap();
    let failing = RunRequest::new("report").data([("error", "no paper")]);
    for request in ["report".into(), "report".into(), failing] {
        let run = scheduler.enqueue(request).await.unwrap();
        run.outcome().await.unwrap();
    }

    scrape_until(&client, "hostling_running_runs 1").await;
    let last = r#"hostling_run_lateness_seconds_count{job_name="report"} 3"#;
    let text = scrape_until(&client, last).await;
    for line in [
        r#"hostling_runs_total{job_name="report",outcome="succeeded"} 2"#,
        r#"hostling_runs_total{job_name="report",outcome="failed"} 1"#,
        r#"hostling_run_failures_total{job_name="report"} 1"#,
        r#"hostling_run_failures_total{job_name="slow"} 0"#,
        r#"hostling_run_duration_seconds_count{job_name="report"} 3"#,
        "hostling_waiting_runs 2",
        "hostling_failed_runs 1",
        "hostling_store_up 1",
        "# EOF",
    ] {
        assert!(text.lines().any(|it| it == line), "{line} in {text}");
    }
}

#[tokio::test]
async fn the_last_success_and_the_age_of_the_oldest_ready_run_are_reported() {
    let (host, address) = started_host([idle_job("done"), idle_job("held")]).await;
    let (scheduler, client) = (host.scheduler(), Client::operator(address));
    let run = scheduler.enqueue("done").await.unwrap();
    run.outcome().await.unwrap();
    scheduler.pause("held").await.unwrap();
    scheduler.enqueue("held").await.unwrap();

    let value = async |name: &str, job: &str| -> i64 {
        let series = format!("hostling_{name}{{job_name=\"{job}\"}} ");
        let text = client.get("/metrics").await.body;
        let value = text.lines().find_map(|line| line.strip_prefix(&series));
        value.unwrap().parse().unwrap()
    };
    let (success, age) = (
        "last_success_timestamp_seconds",
        "oldest_ready_run_age_seconds",
    );
    let done = scheduler.job("done").await.unwrap().unwrap();
    assert_eq!(
        value(success, "done").await,
        done.last_success.unwrap().as_second()
    );
    assert_eq!(value(success, "held").await, 0);
    eventually("an age", async || value(age, "held").await > 0).await;
    assert_eq!(value(age, "done").await, 0);
}

#[tokio::test]
async fn a_job_that_has_not_run_counts_from_zero() {
    let (_host, address) = started_host([idle_job("nightly")]).await;
    let line = r#"hostling_run_failures_total{job_name="nightly"} 0"#;
    scrape_until(&Client::operator(address), line).await;
}

#[tokio::test]
async fn restarts_and_throttles_are_reported() {
    let (mut host, address) = host_with(|dashboard| dashboard.token(token()));
    host.add_hosted_service(factory(|| {
        service_fn("feed", |token| async move {
            token.cancelled().await;
            Ok(())
        })
    }));
    let throttle = Throttle::new(Limits::new()).unwrap();
    let _permit = throttle.try_acquire().unwrap();
    host.scheduler().register_throttle("api", throttle).unwrap();
    host.start().await.unwrap();
    host.services().restart("feed").await.unwrap();

    let client = Client::operator(address);
    for line in [
        r#"hostling_service_restarts_total{service_name="feed"} 1"#,
        r#"hostling_service_up{service_name="feed"} 1"#,
        r#"hostling_throttle_running{throttle="api"} 1"#,
    ] {
        scrape_until(&client, line).await;
    }
}

#[tokio::test]
async fn label_values_are_bounded_and_no_run_goes_uncounted() {
    let keys: Vec<_> = (0..1000).map(|n| format!("job-{n}")).collect();
    let (host, address) = started_host(keys.iter().map(|key| idle_job(key))).await;
    host.scheduler().enqueue_many(&keys).await.unwrap();

    let rest = r#"hostling_runs_total{job_name="(other)",outcome="succeeded"} 900"#;
    let text = scrape_until(&Client::operator(address), rest).await;
    assert_eq!(text.matches("\nhostling_run_failures_total{").count(), 101);
}

#[tokio::test]
async fn a_name_cannot_break_out_of_its_label() {
    let key = r#"a"} 1 \"#;
    let (host, address) = started_host([idle_job(key)]).await;
    host.scheduler().enqueue(key).await.unwrap();
    let line = r#"hostling_run_failures_total{job_name="a\"} 1 \\"} 0"#;
    scrape_until(&Client::operator(address), line).await;
}
