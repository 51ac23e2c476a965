//! The page behind nginx.

use hostling::Result;
use serde_json::json;

use crate::chromium::Browser;
use crate::nginx::{LOGIN, Nginx};
use crate::operator::enter_token;
use crate::support::{TOKEN, idle_job, started_host};

async fn an_operator_signs_in_acts_and_signs_out(scheme: &str) -> Result {
    let (host, upstream) = started_host([idle_job("report")]).await;
    let nginx = Nginx::start(upstream, scheme == "https")?;
    let site = format!("ops.test:{}", nginx.port);
    let mut browser = Browser::launch().await;
    let self_signed = json!({ "ignore": true });
    browser
        .call("Security.setIgnoreCertificateErrors", self_signed)
        .await;
    // The proxy's password is given once, so the test fails if the browser ever forgets it.
    browser
        .open(format!("{scheme}://{LOGIN}@{site}/ops/healthz"))
        .await;
    browser.see("body", "ok").await;

    browser.open(format!("{scheme}://{site}/ops#jobs")).await;
    browser.wait_for("location.pathname === '/ops/'").await;
    enter_token(&mut browser, "not-the-token-at-all").await;
    browser.see(".error", "That is not the token").await;
    enter_token(&mut browser, TOKEN).await;
    browser.click("td button", "Pause").await;
    browser.see("td", "Job paused").await;
    assert!(host.scheduler().job("report").await?.unwrap().paused);
    let cookie = &browser.call("Network.getCookies", json!({})).await["cookies"][0];
    assert_eq!(cookie["secure"], scheme == "https");
    assert_eq!(cookie["path"], "/ops");

    browser
        .open(format!("{scheme}://{site}/ops#throttles"))
        .await;
    browser.see("h1", "Throttles").await;
    browser.click("button", "Sign out").await;
    browser.see("button", "Sign in").await;
    host.stop().await?;
    enter_token(&mut browser, TOKEN).await;
    browser
        .see(".error", "not the dashboard's (HTTP 502)")
        .await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium and nginx"]
async fn over_plain_http() -> Result {
    an_operator_signs_in_acts_and_signs_out("http").await
}

#[tokio::test]
#[ignore = "needs Chromium, nginx and openssl"]
async fn over_tls() -> Result {
    an_operator_signs_in_acts_and_signs_out("https").await
}
