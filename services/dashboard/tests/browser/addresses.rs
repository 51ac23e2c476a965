//! Addresses that lead nowhere.

use crate::operator::{refresh, signed_in};
use crate::support::{idle_job, started_host};

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_bad_address_is_explained_and_a_proxys_404_is_not_taken_for_one() {
    let (_host, address) = started_host([idle_job("mail")]).await;
    let mut browser = signed_in(format!("http://{address}/#run")).await;
    browser
        .see(
            ".empty",
            "The parameters are not valid: missing field `run`",
        )
        .await;
    assert_eq!(browser.eval("document.title").await, "Run · hostling");

    browser
        .open(format!("http://{address}/#job?job=mail"))
        .await;
    browser.see("h1", "mail").await;
    browser
        .eval("window.fetch = async () => new Response('<html>', { status: 404 })")
        .await;
    refresh(&mut browser).await;
    browser.see(".notice", "HTTP 404").await;
    browser.see("h1", "mail").await;
}
