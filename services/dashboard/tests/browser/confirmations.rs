//! An action changes what the operator agreed to, and no more.

use hostling::Result;
use hostling::scheduler::{RunRequest, RunState};
use serde_json::json;

use crate::chromium::Browser;
use crate::cluster::{Cluster, on_both_databases};
use crate::operator::confirm;
use crate::support::{HOUR, echo_job};

on_both_databases!(
    a_count_that_has_grown_is_asked_about_again,
    an_action_covers_the_filter_that_is_shown,
    the_second_half_of_a_double_click_does_nothing,
);

fn failing(job: &str) -> RunRequest {
    RunRequest::new(job).data([("error", "<b>\"down\"</b>")])
}

async fn a_count_that_has_grown_is_asked_about_again(cluster: &mut Cluster) -> Result {
    let scheduler = cluster.start(|| [echo_job("mail")]).await?;
    let older = vec![failing("mail").delay(HOUR); 3];
    let older = scheduler.enqueue_many(older).await?;
    scheduler.enqueue(failing("mail")).await?;
    cluster.until_runs(RunState::Failed, 1).await;

    let mut browser = cluster.browse("overview").await;
    browser.click("td button", "Discard").await;
    browser.see("dialog h2", "Discard 1 run?").await;
    let scope = "Job: mail\nError: <b>\"down\"</b>";
    browser.see("dialog", scope).await;
    for run in &older[..2] {
        scheduler.force(run.id()).await?;
    }
    cluster.until_runs(RunState::Failed, 3).await;
    browser.click("dialog .primary", "").await;
    browser.see("dialog .error", "grown from 1 to 3").await;
    cluster.until_runs(RunState::Failed, 3).await;

    scheduler.force(older[2].id()).await?;
    cluster.until_runs(RunState::Failed, 4).await;
    confirm(&mut browser, "Discard 3 runs?", "4 runs discarded").await;
    assert_eq!(browser.errors, [""; 0]);
    Ok(())
}

async fn an_action_covers_the_filter_that_is_shown(cluster: &mut Cluster) -> Result {
    const JOBS: [&str; 3] = ["mail/send", "mail/bounce", "report"];
    let scheduler = cluster.start(|| JOBS.map(echo_job)).await?;
    scheduler.enqueue_many(JOBS.map(failing)).await?;
    cluster.until_runs(RunState::Failed, 3).await;

    let mut browser = cluster.browse("runs?group=mail&timed_out=false").await;
    browser.see(".runs h2", "2 runs").await;
    browser.see(".chip", "Group: mail").await;

    let hold_lists = "{
        const [send, held] = [fetch, new Promise((resolve) => (window.release = resolve))];
        window.fetch = async (url, options) => {
            if (url.pathname === '/api/runs') await held;
            return send(url, options);
        };
    }";
    browser.eval(hold_lists).await;
    let discard_all = browser.point_at("button", "Discard all").await;
    browser.press("/").await;
    browser.type_text("bounce").await;
    browser.see("[aria-busy]", "").await;
    browser.click_at(&discard_all).await;
    browser.see_toast("warn", "still loading").await;

    browser.eval("release()").await;
    browser.click("button", "Discard all").await;
    browser
        .see("dialog", "Group: mail\nJobs with: bounce")
        .await;
    confirm(&mut browser, "Discard 1 run?", "1 run discarded").await;
    assert_eq!(browser.errors, [""; 0]);
    Ok(())
}

/// Sends only the second half of a double click, and says whether the page began to act on it.
async fn acts_on_second_click(browser: &mut Browser, selector: &str, text: &str) -> bool {
    let at = browser.point_at(selector, text).await;
    for kind in ["mousePressed", "mouseReleased"] {
        let event =
            json!({ "type": kind, "x": at[0], "y": at[1], "button": "left", "clickCount": 2 });
        browser.call("Input.dispatchMouseEvent", event).await;
    }
    browser.eval("!!document.querySelector('#toast p')").await == true
}

async fn the_second_half_of_a_double_click_does_nothing(cluster: &mut Cluster) -> Result {
    let scheduler = cluster.start(|| [echo_job("mail")]).await?;
    scheduler.enqueue(failing("mail")).await?.outcome().await?;
    let mut browser = cluster.browse("runs").await;
    assert!(!acts_on_second_click(&mut browser, "td button", "Retry").await);
    browser.click("button", "Discard all").await;
    assert!(!acts_on_second_click(&mut browser, "dialog .primary", "").await);
    confirm(&mut browser, "Discard 1 run?", "1 run discarded").await;
    Ok(())
}
