//! Addresses that lead nowhere, and answers that are not the dashboard's.

use hostling::Result;

use crate::cluster::{Cluster, on_both_databases};
use crate::operator::refresh;
use crate::support::idle_job;

on_both_databases!(
    a_bad_address_is_explained_and_a_proxys_404_is_not_taken_for_one,
    a_host_that_has_gone_is_reported_in_plain_words,
);

async fn a_bad_address_is_explained_and_a_proxys_404_is_not_taken_for_one(
    cluster: &mut Cluster,
) -> Result {
    cluster.start(|| [idle_job("mail")]).await?;
    let mut browser = cluster.browse("run").await;
    browser
        .see(
            ".empty",
            "The parameters are not valid: missing field `run`",
        )
        .await;
    assert_eq!(browser.eval("document.title").await, "Run · hostling");

    browser.open(cluster.address("job?job=mail")).await;
    browser.see("h1", "mail").await;
    browser
        .eval("window.fetch = async () => new Response('<html>', { status: 404 })")
        .await;
    refresh(&mut browser).await;
    browser
        .see(".notice", "The answer was not the dashboard's (HTTP 404)")
        .await;
    browser.see("h1", "mail").await;
    Ok(())
}

async fn a_host_that_has_gone_is_reported_in_plain_words(cluster: &mut Cluster) -> Result {
    cluster.start(|| [idle_job("mail")]).await?;
    let mut browser = cluster.browse("jobs").await;
    browser.see("td", "mail").await;
    cluster.nodes[0].0.stop().await?;
    browser.see(".notice", "The host does not answer").await;
    browser.click("td button", "Pause").await;
    browser.see_toast("bad", "The host does not answer.").await;
    assert_eq!(browser.errors, [""; 0]);
    Ok(())
}
