//! The page behind nginx. These tests need that too, and openssl.

use hostling::Result;
use serde_json::json;

use crate::chromium::Browser;
use crate::cluster::{Cluster, on_both_databases};
use crate::nginx::{LOGIN, Nginx};
use crate::operator::enter_token;
use crate::support::{TOKEN, idle_job};

on_both_databases!(over_plain_http, over_tls);

async fn an_operator_signs_in_acts_and_signs_out(cluster: &mut Cluster, scheme: &str) -> Result {
    let scheduler = cluster.start(|| [idle_job("report")]).await?;
    let nginx = Nginx::start(cluster.nodes[0].1, scheme == "https")?;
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
    assert!(scheduler.job("report").await?.unwrap().paused);
    let cookie = &browser.call("Network.getCookies", json!({})).await["cookies"][0];
    assert_eq!(cookie["secure"], scheme == "https");
    assert_eq!(cookie["path"], "/ops");

    browser
        .open(format!("{scheme}://{site}/ops#throttles"))
        .await;
    browser.see("h1", "Throttles").await;
    browser.click("button", "Sign out").await;
    browser.see("button", "Sign in").await;
    cluster.nodes[0].0.stop().await?;
    enter_token(&mut browser, TOKEN).await;
    browser
        .see(".error", "not the dashboard's (HTTP 502)")
        .await;
    Ok(())
}

async fn over_plain_http(cluster: &mut Cluster) -> Result {
    an_operator_signs_in_acts_and_signs_out(cluster, "http").await
}

async fn over_tls(cluster: &mut Cluster) -> Result {
    an_operator_signs_in_acts_and_signs_out(cluster, "https").await
}
