//! What a signed-in browser sends when another site drives it.

use crate::client::{ACTIONS, Client, READS};
use crate::support::{idle_job, started_host};

#[tokio::test]
async fn another_site_can_neither_act_nor_read() {
    let (host, address) = started_host([idle_job("report")]).await;
    let browser = Client::signed_in(address).await;
    let elsewhere = [
        browser.with("Sec-Fetch-Site", "cross-site"),
        browser.with("Sec-Fetch-Site", "same-site"),
        browser.with("Origin", "https://other.example"),
        browser.with("Origin", "http://127.0.0.1:1"),
        browser.with("Origin", format!("http://{address}.other.example")),
        browser.with("Origin", "null"),
    ];
    for client in elsewhere {
        let form = client.with("Sec-Fetch-Dest", "document");
        for (path, body) in ACTIONS.into_iter().chain([("/session", "")]) {
            client.post(path, body).await.expect_error(403, "sites");
            form.post(path, body).await.expect_error(403, "sites");
            let preflight = client.send("OPTIONS", path, "").await;
            assert_eq!(preflight.header("access-control-allow-origin"), None);
        }
        for path in READS {
            client.get(path).await.expect_error(403, "sites");
        }
    }
    let job = host.scheduler().job("report").await.unwrap().unwrap();
    assert!(!job.paused && job.waiting + job.running == 0 && job.last_run.is_none());
}

#[tokio::test]
async fn no_action_is_open_to_a_form_or_a_link() {
    let (_host, address) = started_host([idle_job("report")]).await;
    let browser = Client::signed_in(address).await;
    for (path, body) in ACTIONS {
        for kind in ["text/plain", "application/x-www-form-urlencoded"] {
            let answer = browser.with("Content-Type", kind).post(path, body).await;
            answer.expect_error(415, "application/json");
        }
        // A `GET` of `/api/run` looks a run up.
        let refusal = if path == "/api/run" { 400 } else { 405 };
        assert_eq!(browser.get(path).await.status, refusal);
    }
}

#[tokio::test]
async fn the_page_itself_can_act_and_can_be_linked_to_but_not_framed() {
    let (_host, address) = started_host([idle_job("report")]).await;
    let browser = Client::signed_in(address).await;
    let (path, body) = ACTIONS[0];
    let plain_http = browser.with("Origin", format!("http://{address}"));
    plain_http.post(path, body).await.expect(202);
    let proxied = browser.with("Origin", "https://ops.example");
    let proxied = proxied.with("Sec-Fetch-Site", "same-origin");
    proxied.post(path, body).await.expect(202);
    let portless = browser.with("Host", "ops.example");
    let from = |origin| portless.with("Origin", origin);
    from("http://ops.example:8080")
        .post(path, body)
        .await
        .expect(202);
    from("http://other.example:8080")
        .post(path, body)
        .await
        .expect(403);

    let link = browser.with("Sec-Fetch-Site", "cross-site");
    let page = link.with("Sec-Fetch-Dest", "document").get("/").await;
    assert_eq!(page.status, 200);
    for page in [page, Client::stranger(address).get("/").await] {
        let policy = page.header("content-security-policy").unwrap();
        assert!(policy.contains("frame-ancestors 'none'") && policy.contains("default-src 'none'"));
    }
}
