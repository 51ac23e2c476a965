//! Signing out.

use hostling::Result;
use serde_json::json;

use crate::cluster::{Cluster, on_both_databases};
use crate::operator::enter_token;
use crate::support::{TOKEN, idle_job};

on_both_databases!(signing_out_ends_the_session_on_every_node_and_in_a_frozen_tab);

async fn signing_out_ends_the_session_on_every_node_and_in_a_frozen_tab(
    cluster: &mut Cluster,
) -> Result {
    cluster.start(|| [idle_job("payroll")]).await?;
    let other_node = format!("http://{}/#jobs", cluster.nodes[1].1);
    let mut browser = cluster.browse("jobs").await;
    let old = browser.call("Network.getCookies", json!({})).await["cookies"][0].take();
    let old = json!({ "name": old["name"], "value": old["value"], "url": other_node });

    browser.open(&other_node).await;
    browser.click("button", "Sign out").await;
    browser.see("button", "Sign in").await;
    browser.call("Network.setCookie", old).await;
    browser.open(cluster.address("jobs")).await;
    browser.see("button", "Sign in").await;

    enter_token(&mut browser, TOKEN).await;
    browser.see("td", "payroll").await;
    browser.click("button", "Live").await;
    browser.see("button", "Frozen").await;
    // As another tab would.
    browser.eval("fetch('session', { method: 'DELETE' })").await;
    browser.see("button", "Sign in").await;

    // Whether or not the page has noticed by then, signing out leads to the form.
    enter_token(&mut browser, TOKEN).await;
    browser.see("button", "Sign out").await;
    let late = "fetch('session', { method: 'DELETE' })
        .then(() => document.querySelector('.side footer button:last-child').click())";
    browser.eval(late).await;
    browser.see("button", "Sign in").await;

    cluster.nodes[0].0.stop().await?;
    enter_token(&mut browser, TOKEN).await;
    browser.see(".error", "The host does not answer.").await;
    assert_eq!(browser.errors, [""; 0]);
    Ok(())
}
