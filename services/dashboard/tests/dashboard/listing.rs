//! Looking things up through the API.

use hostling::scheduler::{RunRequest, Trigger};
use hostling::throttle::{Limits, Throttle};
use hostling::{CheckOutcome, service_fn};
use serde_json::{Value, json};

use crate::client::{Client, encoded};
use crate::support::{echo_job, eventually, host_with, idle_job, started_host, token};

/// One field of every item, through all the pages.
async fn walk(client: &Client, path: &str, field: &str) -> Vec<Value> {
    let (mut all, mut after) = (Vec::new(), String::new());
    loop {
        let page = client.json(&format!("{path}&after={after}")).await;
        let items = page["items"].as_array().unwrap();
        assert!(!items.is_empty(), "the last page was promised another");
        all.extend(items.iter().map(|item| item[field].clone()));
        match page["next"].as_str() {
            Some(next) => after = encoded(next),
            None => return all,
        }
    }
}

#[tokio::test]
async fn pages_hold_every_job_once_and_follow_a_search() {
    let keys: Vec<_> = (0..120)
        .map(|n| format!("g{}/Job {n:03}", n / 60))
        .collect();
    let (_host, address) = started_host(keys.iter().map(|key| idle_job(key))).await;
    let client = Client::operator(address);
    assert_eq!(walk(&client, "/api/jobs?limit=40", "key").await, keys);
    let group = walk(&client, "/api/jobs?group=g1", "key").await;
    assert_eq!(group, keys[60..]);
    let found = walk(&client, "/api/jobs?limit=3&search=+JOB+05", "key").await;
    assert_eq!(found, keys[50..60]);
}

#[tokio::test]
async fn triggers_and_failed_runs_are_paged_too() {
    let nine = |name| Trigger::cron("0 9 * * MON-FRI").unwrap().name(name);
    let job = echo_job("report").trigger(nine("a")).trigger(nine("b"));
    let (host, address) = started_host([job.trigger(nine("c"))]).await;
    let client = Client::operator(address);
    let path = "/api/triggers?job=report&limit=2";
    assert_eq!(walk(&client, path, "name").await, ["a", "b", "c"]);
    let schedule = &client.json("/api/jobs").await["items"][0]["schedule"];
    assert!(schedule.as_str().unwrap().contains("Monday"), "{schedule}");

    for error in ["1", "2", "3"] {
        let request = RunRequest::new("report").data([("error", error)]);
        let run = host.scheduler().enqueue(request).await.unwrap();
        run.outcome().await.unwrap();
    }
    let errors = walk(&client, "/api/failed?limit=2", "error").await;
    assert_eq!(errors, ["3", "2", "1"]);
    let overview = client.json("/api/overview").await;
    let minutes = overview["activity"].as_array().unwrap().iter();
    let failed = minutes.map(|minute| minute["failed"].as_u64().unwrap());
    assert_eq!(
        (failed.sum::<u64>(), &overview["failed_runs"]),
        (3, &json!(3))
    );
}

#[tokio::test]
async fn a_jobs_history_is_found_by_name_and_outlasts_a_busier_jobs() {
    let (host, address) = started_host([echo_job("rare"), idle_job("busy")]).await;
    let scheduler = host.scheduler();
    let request = RunRequest::new("rare").data([("error", "no paper")]);
    let rare = scheduler.enqueue(request).await.unwrap();
    rare.outcome().await.unwrap();
    for run in scheduler.enqueue_many(vec!["busy"; 5000]).await.unwrap() {
        run.outcome().await.unwrap();
    }

    let client = Client::operator(address);
    let history = client.json("/api/history?job=rare").await;
    assert_eq!(history["items"][0]["error"], "no paper");
    assert_eq!(history["items"][0]["output"], r#"{"error":"no paper"}"#);
    let history = client.json("/api/history?job=busy&limit=7").await;
    assert_eq!(history["items"].as_array().unwrap().len(), 7);
    assert_eq!(history["total"], 100);
}

#[tokio::test]
async fn services_checks_and_throttles_are_listed() {
    let (mut host, address) = host_with(|dashboard| dashboard.token(token()));
    let feed = service_fn("feed", |_| async { anyhow::bail!("no signal") });
    host.add_hosted_service(feed).ignore_failure();
    let check = || async { Ok(CheckOutcome::degraded("nearly full")) };
    host.health().add_check("disk", check);
    let throttle = Throttle::new(Limits::new().max_concurrency(4)).unwrap();
    let _permit = throttle.try_acquire().unwrap();
    host.scheduler().register_throttle("api", throttle).unwrap();
    host.start().await.unwrap();

    let client = Client::operator(address);
    let feed = async || client.json("/api/host").await["services"][1].take();
    eventually("it has failed", async || feed().await["state"] == "failed").await;
    assert!(feed().await["last_error"].to_string().contains("no signal"));
    let health = client.json("/api/health").await;
    assert_eq!(health["status"], "degraded");
    assert_eq!(health["checks"][0]["message"], "nearly full");
    let throttle = &client.json("/api/throttles").await["items"][0];
    assert_eq!(throttle["limits"], "4 at once");
    assert_eq!(throttle["running"], 1);
}

#[tokio::test]
async fn a_bad_query_is_told_why() {
    let (_host, address) = started_host([]).await;
    let client = Client::operator(address);
    for (path, status, words) in [
        ("/api/jobs?limit=0", 400, "use 1 to 500"),
        ("/api/jobs?limit=18446744073709551615", 400, "use 1 to 500"),
        ("/api/jobs?limit=many", 400, "limit"),
        ("/api/jobs?serach=a", 400, "`serach`"),
        ("/api/job", 400, "`job`"),
        ("/api/job?job=nope", 404, "no job \"nope\""),
        ("/api/history?job=nope", 404, "no job \"nope\""),
        ("/api/failed?after=soon", 400, "not a run id"),
        ("/api/nope", 404, "no such path"),
        ("/assets/nope.js", 404, "no such file"),
    ] {
        client.get(path).await.expect_error(status, words);
    }
    client.json("/api/overview?minutes=4294967295").await;
}
