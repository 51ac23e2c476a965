//! Looking up and changing runs in any state.

use hostling::scheduler::RunRequest;
use hostling::{Result, service_fn};
use serde_json::{Value, json};

use crate::client::{Client, encoded};
use crate::support::{HOUR, echo_job, endless_job, host_with, idle_job, started_host, token};

async fn change(client: &Client, body: Value) -> Value {
    client.post("/api/runs/change", body).await.expect(200)
}

#[tokio::test]
async fn runs_are_filtered_paged_and_counted() -> Result {
    let (host, address) = started_host([idle_job("mail/send"), idle_job("report")]).await;
    let request = |(job, key)| RunRequest::new(job).partition(key).delay(HOUR);
    let requests = [("mail/send", "a"), ("mail/send", "b"), ("report", "a")].map(request);
    let runs = host.scheduler().enqueue_many(requests).await?;
    let client = Client::operator(address);
    let up_to = format!("up_to={}", runs[1].id());
    for (filter, count) in [
        ("", 3),
        ("state=scheduled", 3),
        ("state=ready", 0),
        ("job=report", 1),
        ("job=", 0),
        ("group=mail", 2),
        ("search=SEND&partition=a", 1),
        (&up_to, 2),
    ] {
        let counted = client.json(&format!("/api/runs/count?{filter}")).await;
        let listed = client.json(&format!("/api/runs?{filter}")).await;
        assert_eq!(counted["count"], count, "{filter}");
        assert_eq!(listed["items"].as_array().unwrap().len(), count, "{filter}");
    }
    let first = client.json("/api/runs?limit=2").await;
    assert_eq!(first["items"][0]["waiting_for"], "time");
    let path = format!(
        "/api/runs?limit=2&after={}",
        first["next"].as_str().unwrap()
    );
    let second = client.json(&path).await;
    assert_eq!(second["items"][0]["run"], json!(runs[0].id()));
    assert_eq!(second["next"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn a_list_has_excerpts_that_are_enough_to_find_a_group_by() -> Result {
    let slow = endless_job("slow").timeout(std::time::Duration::from_millis(1));
    let (host, address) = started_host([echo_job("echo"), slow]).await;
    let error = "é".repeat(2000);
    let failing = RunRequest::new("echo").data([("error", &error)]);
    for request in [failing.clone(), "slow".into(), failing] {
        host.scheduler().enqueue(request).await?.outcome().await?;
    }
    let client = Client::operator(address);
    let listed = &client.json("/api/runs").await["items"][0];
    for field in ["error", "data_start", "output_end"] {
        assert_eq!(listed[field].as_str().unwrap().chars().count(), 300);
    }
    let path = format!("/api/run?run={}", listed["run"].as_str().unwrap());
    let run = client.json(&path).await;
    assert!(run["error"] == error && run["data"]["error"] == error);
    assert_eq!(run["attempts"][0]["output_cut"], false);

    let groups = client.json("/api/failures").await["items"].take();
    assert!(groups[0]["runs"] == 2 && groups[1]["outcome"] == "timed-out");
    let alike = format!("error={}", encoded(groups[0]["error"].as_str().unwrap()));
    for (filter, count) in [(&*alike, 2), ("timed_out=true", 1), ("error=other", 0)] {
        let counted = client.json(&format!("/api/runs/count?{filter}")).await;
        assert_eq!(counted["count"], count);
    }
    Ok(())
}

#[tokio::test]
async fn a_change_says_what_it_would_do_did_and_was_refused() -> Result {
    let (host, address) = started_host([idle_job("report")]).await;
    let (scheduler, later) = (host.scheduler(), || RunRequest::new("report").delay(HOUR));
    let done = scheduler.enqueue("report").await?;
    done.outcome().await?;
    let runs = scheduler.enqueue_many([later(), later(), later()]).await?;
    let client = Client::operator(address);

    let listed = json!({ "action": "cancel", "runs": [done.id(), runs[0].id(), runs[0].id()] });
    let error = format!("run {} has finished already", done.id());
    let expected = json!({ "changed": 1, "refused": [{ "run": done.id(), "error": error }] });
    assert_eq!(change(&client, listed).await, expected);

    let dry_run = json!({ "action": "cancel", "filter": {}, "dry_run": true });
    let counted = change(&client, dry_run.clone()).await;
    assert_eq!(counted, json!({ "count": 2, "up_to": runs[2].id() }));
    let latecomer = scheduler.enqueue(later()).await?.id();
    let all = json!({ "action": "cancel", "filter": { "up_to": counted["up_to"] } });
    assert_eq!(change(&client, all).await["changed"], 2);
    let left = json!({ "count": 1, "up_to": latecomer });
    assert_eq!(change(&client, dry_run).await, left);
    Ok(())
}

#[tokio::test]
async fn a_bad_request_names_its_fault() {
    let (_host, address) = started_host([]).await;
    let client = Client::operator(address);
    for (path, status, words) in [
        ("/api/runs?state=lost", 400, "state"),
        ("/api/runs?after=x", 400, "not a run id"),
        ("/api/runs?error=a&timed_out=true", 400, "not both"),
        ("/api/runs/count?limit=5", 400, "no `after` or `limit`"),
        ("/api/partitions?after=1", 400, "no pages"),
        ("/api/run?run=x", 400, "not a run id"),
        ("/api/run?run=m1", 404, "run m1 was not found"),
        ("/api/service?service=x", 404, "no service is named"),
    ] {
        client.get(path).await.expect_error(status, words);
    }
    for (body, words) in [
        (json!({ "action": "cancel" }), "either `runs` or `filter`"),
        (json!({ "action": "drop", "runs": [] }), "`cancel`"),
        (json!({ "action": "reschedule", "runs": [] }), "give `at`"),
        (json!({ "action": "retry", "runs": ["x"] }), "not a run id"),
        (json!({ "action": "retry", "runs": vec!["1"; 501] }), "500"),
        (
            json!({ "action": "retry", "filter": { "jbo": "a" } }),
            "jbo",
        ),
        (
            json!({ "action": "retry", "runs": [], "dry_run": true }),
            "needs a `filter`",
        ),
    ] {
        let answer = client.post("/api/runs/change", body).await;
        answer.expect_error(400, words);
    }
}

#[tokio::test]
async fn a_whole_number_that_would_be_rounded_is_refused() {
    let (_host, address) = started_host([idle_job("report")]).await;
    let client = Client::operator(address);
    for (value, status) in [
        ("18446744073709551616", 400),
        ("[true, -9223372036854775809]", 400),
        (r#"["\\", 123456789012345678901234567890]"#, 400),
        (
            "[18446744073709551615, -9223372036854775808, -0, false]",
            202,
        ),
        ("[1e30, 0.123456789012345678901234567890]", 202),
        (r#""\" 123456789012345678901234567890""#, 202),
    ] {
        let body = format!(r#"{{"job": "report", "data": {{"id": {value}}}}}"#);
        assert_eq!(
            client.post("/api/run", body).await.status,
            status,
            "{value}"
        );
    }
}

#[tokio::test]
async fn a_service_that_cannot_be_restarted_says_why() -> Result {
    let (mut host, address) = host_with(|dashboard| dashboard.token(token()));
    host.add_hosted_service(service_fn("once", |_| async { Ok(()) }));
    host.start().await?;
    for (service, status, words) in [("once", 409, "factory"), ("x", 404, "no service")] {
        let body = json!({ "service": service });
        let answer = Client::operator(address).post("/api/restart", body).await;
        answer.expect_error(status, words);
    }
    Ok(())
}

#[tokio::test]
async fn a_dry_run_that_finds_nothing_still_bounds_the_change() -> Result {
    let (host, address) = started_host([idle_job("mail")]).await;
    let client = Client::operator(address);
    let dry_run = json!({ "action": "cancel", "filter": {}, "dry_run": true });
    let counted = change(&client, dry_run).await;
    let latecomer = RunRequest::new("mail").delay(HOUR);
    host.scheduler().enqueue(latecomer).await?;
    let all = json!({ "action": "cancel", "filter": { "up_to": counted["up_to"] } });
    assert_eq!(change(&client, all).await["changed"], 0);
    Ok(())
}
