//! The dashboard of a host with a database store.

use std::net::SocketAddr;
use std::time::Duration;

use hostling::Host;
use hostling::scheduler::{Store, Trigger};
use serde_json::json;

use crate::client::Client;
use crate::support::{echo_job, eventually, host_with, token};

async fn node(url: &str, job: &str) -> (Host, SocketAddr) {
    let (mut host, address) = host_with(|dashboard| dashboard.token(token()));
    host.store(Store::open(url).unwrap()).unwrap();
    let job = echo_job(job).trigger(Trigger::every(Duration::from_hours(1)));
    host.scheduler().add_job(job).await.unwrap();
    host.start().await.unwrap();
    (host, address)
}

#[tokio::test(flavor = "multi_thread")]
async fn another_nodes_job_can_be_run_and_is_orphaned_when_that_node_leaves() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", folder.path().join("jobs.db").display());
    let (here, address) = node(&url, "ours").await;
    let (there, _) = node(&url, "theirs").await;
    let client = Client::operator(address);

    let nodes = client.json("/api/overview").await["nodes"].take();
    let nodes = nodes.as_array().unwrap();
    let own = nodes.iter().filter(|node| node["is_this_process"] == true);
    assert_eq!((nodes.len(), own.count()), (2, 1));

    let request = json!({ "job": "theirs", "data": { "error": "no paper" } });
    client.post("/api/run", request).await.expect(202);
    eventually("it has failed there", async || {
        client.json("/api/failed").await["items"][0]["error"] == "no paper"
    })
    .await;

    let is_orphaned = async || client.json("/api/job?job=theirs").await["orphaned"] == true;
    assert!(!is_orphaned().await);
    there.stop().await.unwrap();
    eventually("it is orphaned", is_orphaned).await;
    let job = client.json("/api/job?job=theirs").await;
    let trigger = &client.json("/api/triggers?job=theirs").await["items"][0];
    assert!(job["next_run"].is_null() && trigger["orphaned"] == true);
    assert!(trigger["next_run"].is_null());
    here.stop().await.unwrap();
}

#[cfg(unix)]
mod outage {
    use std::process::Command;

    use super::*;

    /// A server of the test's own, since it gets crashed.
    struct Postgres {
        folder: String,
    }

    fn script(arguments: &[&str]) -> String {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/postgres");
        let output = Command::new(script).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    impl Drop for Postgres {
        fn drop(&mut self) {
            script(&["stop", &self.folder]);
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PostgreSQL's server"]
    async fn a_store_that_is_away_is_reported_and_the_rest_still_answers() {
        let folder = script(&["start"]);
        let server = Postgres { folder };
        let url = std::fs::read_to_string(format!("{}/url", server.folder)).unwrap();
        let password = url.split([':', '@']).nth(2).unwrap();
        let (host, address) = node(url.trim(), "report").await;
        let client = Client::operator(address);

        let (browser, ended) = tokio::join!(Client::signed_in(address), Client::signed_in(address));
        ended.send("DELETE", "/session", "").await.expect(204);

        script(&["crash", &server.folder]);
        let (open, closed) = tokio::join!(browser.get("/api/host"), ended.get("/api/host"));
        assert_eq!((open.status, closed.status), (200, 401));
        let (jobs, metrics) = tokio::join!(client.get("/api/jobs"), client.get("/metrics"));
        jobs.expect_error(503, "the job store");
        assert!(metrics.body.contains("\nhostling_store_up 0\n"));
        assert!(metrics.body.contains("\nhostling_service_up{"));
        assert!(!metrics.body.contains("hostling_waiting_runs"));
        let health = client.json("/api/health").await.to_string();
        assert!(!health.contains(password) && !jobs.body.contains(password));
        assert_eq!(client.json("/api/host").await["state"], "running");
        assert_eq!(client.get("/healthz").await.status, 200);

        script(&["resume", &server.folder]);
        eventually("the store is back", async || {
            client.get("/api/jobs").await.status == 200
        })
        .await;
        host.stop().await.unwrap();
    }
}
