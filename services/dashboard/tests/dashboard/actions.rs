//! Acting through the API.

use std::time::Duration;

use hostling::scheduler::{RunRequest, Trigger};
use serde_json::{Value, json};

use crate::client::{Client, encoded};
use crate::support::{echo_job, endless_job, eventually, idle_job, started_host};

async fn newest_attempt(client: &Client, job: &str, total: usize) -> Value {
    let path = format!("/api/history?job={}", encoded(job));
    eventually("the run has ended", async || {
        client.json(&path).await["total"] == total
    })
    .await;
    client.json(&path).await["items"][0].take()
}

#[tokio::test]
async fn a_run_gets_the_data_over_the_jobs_own() {
    let (_host, address) = started_host([echo_job("report").data([("a", 1), ("b", 1)])]).await;
    let client = Client::operator(address);
    let request = json!({ "job": "report", "data": { "b": u64::MAX }, "idempotency_key": "once" });
    let first = client.post("/api/run", &request).await.expect(202);
    let again = client.post("/api/run", &request).await.expect(202);
    assert_eq!(again, json!({ "run": first["run"], "duplicate": true }));

    let attempt = newest_attempt(&client, "report", 1).await;
    assert_eq!(attempt["run"], first["run"]);
    assert_eq!(attempt["outcome"], "succeeded");
    assert_eq!(attempt["output"], r#"{"a":1,"b":18446744073709551615}"#);
}

#[tokio::test]
async fn any_printable_key_can_be_looked_up_and_run() {
    let keys = ["..", "a/b/c", "50% + 1 & #2?", "<b>\"é\\\"</b>", " padded "];
    let (_host, address) = started_host(keys.map(idle_job)).await;
    let client = Client::operator(address);
    for key in keys {
        let request = json!({ "job": key });
        client.post("/api/run", request).await.expect(202);
        assert_eq!(newest_attempt(&client, key, 1).await["job"], key);
        let answer = client.get(&format!("/api/job?job={}", encoded(key))).await;
        assert_eq!(answer.expect(200)["key"], key);
        assert_eq!(answer.header("content-type"), Some("application/json"));
        assert_eq!(answer.header("x-content-type-options"), Some("nosniff"));
    }
}

#[tokio::test]
async fn each_scope_pauses_and_resumes() {
    let hourly = Trigger::every(Duration::from_secs(3600)).name("hourly");
    let (_host, address) = started_host([idle_job("mail/send").trigger(hourly)]).await;
    let client = Client::operator(address);
    for scope in [
        json!({ "job": "mail/send", "trigger": "hourly" }),
        json!({ "job": "mail/send" }),
        json!({ "group": "mail" }),
        json!({ "all": true }),
    ] {
        for (path, paused) in [("/api/pause", true), ("/api/resume", false)] {
            client.post(path, &scope).await.expect(204);
            let trigger = &client.json("/api/triggers?job=mail/send").await["items"][0];
            assert_eq!(trigger["paused"], paused, "{scope}");
            assert_eq!(trigger["next_run"].is_null(), paused, "{scope}");
        }
    }
}

#[tokio::test]
async fn a_run_or_a_whole_job_is_interrupted() {
    let (host, address) = started_host([endless_job("slow")]).await;
    let client = Client::operator(address);
    let runs = host.scheduler().enqueue_many(["slow"; 3]).await.unwrap();
    eventually("all three are running", async || {
        client.json("/api/job?job=slow").await["running"] == 3
    })
    .await;

    let page = client.json("/api/running?limit=2").await;
    assert_eq!(page["next"], json!(runs[1].id()));
    let one = json!({ "run": page["items"][0]["run"] });
    let answer = client.post("/api/interrupt", one).await.expect(200);
    assert_eq!(answer["interrupted"], 1);
    let attempt = newest_attempt(&client, "slow", 1).await;
    assert_eq!(attempt["outcome"], "interrupted");
    assert_eq!(attempt["run"], json!(runs[0].id()));
    let answer = client.post("/api/interrupt", r#"{"job":"slow"}"#).await;
    assert_eq!(answer.expect(200)["interrupted"], 2);
}

#[tokio::test]
async fn a_failed_run_is_retried_with_its_data_or_discarded() {
    let (host, address) = started_host([echo_job("report")]).await;
    let client = Client::operator(address);
    let request = RunRequest::new("report").data([("error", "no paper")]);
    let run = host.scheduler().enqueue(request).await.unwrap();
    run.outcome().await.unwrap();
    let failed = &client.json("/api/failed").await["items"][0];
    assert_eq!(failed["error"], "no paper");
    assert_eq!(failed["data"], json!({ "error": "no paper" }));

    let run = json!({ "run": failed["run"] });
    let again = client.post("/api/retry", &run).await.expect(202);
    let attempt = newest_attempt(&client, "report", 2).await;
    assert_eq!(attempt["error"], "no paper");
    client.post("/api/discard", &again).await.expect(204);
    assert_eq!(client.json("/api/failed").await["items"], json!([]));
    client.post("/api/retry", &again).await.expect(404);
}

#[tokio::test]
async fn a_bad_request_is_told_why() {
    let (_host, address) = started_host([idle_job("report")]).await;
    let client = Client::operator(address);
    let with_data = |data: String| format!(r#"{{"job": "report", "data": {{"x": {data}}}}}"#);
    let deep = with_data("[".repeat(9999) + &"]".repeat(9999));
    let large = with_data(format!("{:?}", "x".repeat(1 << 20)));
    for (path, body, status, words) in [
        ("/api/run", "{", 400, "line 1"),
        ("/api/run", "{}", 400, "missing field `job`"),
        ("/api/run", r#"{"job": "nope"}"#, 404, "no job \"nope\""),
        ("/api/run", r#"{"job": "report", "dta": 1}"#, 400, "`dta`"),
        ("/api/run", r#"{"job": "report", "data": 1}"#, 400, "data"),
        ("/api/run", &deep, 400, "recursion limit"),
        ("/api/run", &large, 400, "1 MiB"),
        ("/api/jobs", "{}", 405, "another method"),
        ("/api/pause", "{}", 400, "give one of"),
        ("/api/pause", r#"{"all": true, "job": "a"}"#, 400, "one of"),
        ("/api/interrupt", "{}", 400, "either"),
        ("/api/retry", r#"{"run": "soon"}"#, 400, "not a run id"),
    ] {
        client.post(path, body).await.expect_error(status, words);
    }
    let answer = client.get("/api/pause").await;
    answer.expect_error(405, "another method");
    assert_eq!(answer.header("allow"), Some("POST"));
}

#[tokio::test]
async fn a_body_saved_by_a_windows_editor_is_read() {
    let (_host, address) = started_host([idle_job("report")]).await;
    let client = Client::operator(address).with("Content-Type", "Application/JSON; charset=utf-8");
    let body = "\u{feff}{\r\n\"job\": \"report\"\r\n}\r\n";
    client.post("/api/run", body).await.expect(202);
}
