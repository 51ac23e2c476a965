//! Nothing moves under the pointer or the focus.

use hostling::Result;
use hostling::scheduler::{RunRequest, RunState, Scope};
use serde_json::json;

use crate::chromium::Browser;
use crate::cluster::{Cluster, on_both_databases};
use crate::operator::refresh;
use crate::support::{echo_job, eventually};

on_both_databases!(what_is_pointed_at_focused_or_open_stays_where_it_is);

fn failing(job: &str, count: usize) -> Vec<RunRequest> {
    vec![RunRequest::new(job).data([("error", job)]); count]
}

async fn top_of(browser: &mut Browser, selector: &str) -> f64 {
    let script = format!("document.querySelector('{selector}').getBoundingClientRect().top");
    browser.wait_for(&script).await.as_f64().unwrap()
}

/// A page scrolls by whole pixels, so each update may leave a fraction of one over.
async fn assert_stayed(browser: &mut Browser, selector: &str, top: f64) {
    let moved = top_of(browser, selector).await - top;
    assert!(moved.abs() < 3.0, "{selector} has moved by {moved}");
}

async fn what_is_pointed_at_focused_or_open_stays_where_it_is(cluster: &mut Cluster) -> Result {
    let scheduler = cluster.start(|| ["payment", "noisy"].map(echo_job)).await?;
    let payments = scheduler.enqueue_many(failing("payment", 3)).await?;
    cluster.until_runs(RunState::Failed, 3).await;
    let is_retried = async |at: usize| {
        let run = scheduler.run(payments[at].id()).await.unwrap().unwrap();
        run.state != RunState::Failed
    };
    let mut browser = cluster.browse("runs?state=failed").await;
    browser.see("h2", "By error").await;

    // More than a page of failures, another group and a notice arrive above the pointer.
    let at = browser.point_at(".runs td button", "Retry").await;
    scheduler.enqueue_many(failing("noisy", 60)).await?;
    cluster.until_runs(RunState::Failed, 63).await;
    scheduler.pause(Scope::All).await?;
    refresh(&mut browser).await;
    browser.see(".runs h2", "63 runs").await;
    browser.see(".notice", "Everything is paused").await;
    browser.see("tbody[data-waiting='50']", "").await;
    browser.click_at(&at).await;
    // The next click does not wait for the first one's answer.
    let next = browser
        .point_at(".runs tr:nth-child(2) td button", "")
        .await;
    browser.click_at(&next).await;
    eventually("both are retried", async || {
        is_retried(2).await && is_retried(1).await
    })
    .await;
    browser.click_at(&next).await;
    browser
        .see_toast("warn", "is not among the failed runs")
        .await;
    cluster.until_runs(RunState::Failed, 61).await;
    browser.point_away().await;
    browser.see(".runs tbody tr:first-child", "noisy").await;

    // The keyboard keeps its place on a row that it has retried, while the notice goes.
    browser
        .eval("document.querySelector('.runs td a').focus()")
        .await;
    for key in ["Tab", "Tab"] {
        browser.press(key).await;
    }
    let label = browser.eval("document.activeElement.ariaLabel").await;
    let top = top_of(&mut browser, ":focus").await;
    browser.press("Enter").await;
    browser.see("tr.gone:focus-within", "").await;
    scheduler.resume(Scope::All).await?;
    refresh(&mut browser).await;
    browser.see_no(".notice", "").await;
    assert_eq!(
        browser.eval("document.activeElement.ariaLabel").await,
        label
    );
    assert_stayed(&mut browser, ":focus", top).await;

    // A finger gives no warning of where it will land, so it is asked.
    let at = browser.point_at(".runs td button", "Retry").await;
    let finger = json!([{ "x": at[0], "y": at[1] }]);
    for (kind, points) in [("touchStart", finger), ("touchEnd", json!([]))] {
        let event = json!({ "type": kind, "touchPoints": points });
        browser.call("Input.dispatchTouchEvent", event).await;
    }
    browser.see("dialog h2", "of noisy?").await;

    // A button that a dialog's action takes away leaves the focus near where it was.
    browser
        .open(cluster.address("runs?job=payment&state=failed"))
        .await;
    cluster.until_runs(RunState::Failed, 63).await;
    browser.click("button", "Discard all").await;
    browser.click("dialog .primary", "").await;
    browser.see(".runs:focus .empty", "No run matches").await;

    browser.open(cluster.address("job?job=noisy")).await;
    browser.click(".attempt:nth-child(3) summary", "").await;
    let top = top_of(&mut browser, "[open]").await;
    scheduler.enqueue_many(failing("noisy", 20)).await?;
    cluster.until_runs(RunState::Failed, 80).await;
    refresh(&mut browser).await;
    browser.see(".rows[data-waiting='15']", "").await;
    assert_stayed(&mut browser, "[open]", top).await;
    browser.click("[open] summary", "").await;
    browser.see_no("[data-waiting]", "").await;
    assert_eq!(browser.errors, [""; 0]);
    Ok(())
}
