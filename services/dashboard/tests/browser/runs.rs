//! The Runs view, and a run's own page.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hostling::scheduler::{JobArgs, JobSpec, RunRequest, RunState};
use hostling::{CancellationToken, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::cluster::{Cluster, on_both_databases};
use crate::operator::{confirm, refresh};
use crate::support::{HOUR, echo_job, idle_job};

on_both_databases!(
    three_hundred_failures_are_grouped_and_retried_in_one_action,
    waiting_runs_are_changed_singly_by_selection_and_by_filter,
    a_runs_page_follows_it_from_waiting_to_its_result,
    an_interrupted_run_that_carries_on_is_shown_as_stopping,
);

async fn three_hundred_failures_are_grouped_and_retried_in_one_action(
    cluster: &mut Cluster,
) -> Result {
    const JOB: &str = "imports/the-nightly-import-from-the-bank";
    let is_mended = Arc::new(AtomicBool::new(false));
    let import = || {
        let is_mended = is_mended.clone();
        JobSpec::new(JOB, move |ctx| {
            let is_mended = is_mended.load(Ordering::Relaxed);
            async move {
                let file: u32 = ctx.data().require("file")?;
                ctx.write_output(&format!("opening\n\x1b[31mno file {file}\x1b[0m\n"));
                anyhow::ensure!(is_mended, "exited with code 3");
                Ok(())
            }
        })
    };
    let scheduler = cluster.start(|| [import(), echo_job("mail")]).await?;
    let mail = RunRequest::new("mail").data([("error", "no route")]);
    scheduler.enqueue_many(vec![mail; 2]).await?;
    let import = |file| RunRequest::new(JOB).data([("file", file)]);
    let runs = scheduler.enqueue_many((0..300).map(import)).await?;
    cluster.until_runs(RunState::Failed, 302).await;

    let mut browser = cluster.browse("runs?state=failed").await;
    browser.see("h2", "302 runs").await;
    let newest = runs[299].id().to_string();
    for text in [&*newest, JOB, "code 3", "no file 299", r#"{"file":299}"#] {
        browser.see(".runs tbody tr:first-child", text).await;
    }
    let is_whole =
        "(cell => cell.scrollWidth <= cell.clientWidth)(document.querySelector('.runs td.lead'))";
    assert_eq!(browser.eval(is_whole).await, true);

    // The last page gives way to the one before once it is empty.
    let last_page = format!("runs?state=failed&after={}", runs[0].id());
    browser.open(cluster.address(&last_page)).await;
    browser.see_no(".runs td", JOB).await;
    browser.click("td input", "").await;
    browser.see("th input:indeterminate", "").await;
    browser.click("th input", "").await;
    browser
        .see("th input:checked:not(:indeterminate)", "")
        .await;
    browser.click(".runs header button", "Discard").await;
    confirm(&mut browser, "Discard 2 selected runs?", "2 runs discarded").await;
    browser.see(".runs td", "no file 299").await;

    let group = "section:not(.runs) td button";
    browser.click(group, "Retry").await;
    browser.see("dialog", "Retry 300 runs?").await;
    let latecomer = scheduler.enqueue(import(300)).await?;
    latecomer.outcome().await?;
    is_mended.store(true, Ordering::Relaxed);
    confirm(&mut browser, "300", "300 runs queued again").await;
    cluster.until_runs(RunState::Succeeded, 300).await;
    browser.see(".runs h2", "1 run").await;
    browser.see(".runs td", "no file 300").await;
    assert_eq!(browser.errors, [""; 0]);
    Ok(())
}

async fn waiting_runs_are_changed_singly_by_selection_and_by_filter(
    cluster: &mut Cluster,
) -> Result {
    let jobs = || [idle_job("mail"), echo_job("sync").ordered_per_partition()];
    let scheduler = cluster.start(jobs).await?;
    let sync = |error| RunRequest::new("sync").partition("shop-7").data(error);
    let failed = scheduler.enqueue(sync(json!({ "error": "down" }))).await?;
    failed.outcome().await?;
    scheduler.enqueue(sync(json!({}))).await?;
    scheduler.pause("mail").await?;
    let mail = |n| RunRequest::new("mail").partition(format!("user-{}", n % 2));
    let mails = scheduler.enqueue_many((0..6).map(mail)).await?;

    let mut browser = cluster.browse("jobs").await;
    browser.see("tbody tr:first-child", "6\noldest").await;
    browser.click("nav a", "Partitions").await;
    let blocked = format!("by the failed run {}", failed.id());
    browser.see("tbody tr:first-child", &blocked).await;
    browser.click("td a", "user-0").await;
    browser.see("h2", "3 runs").await;
    browser.see("td", "Waits for a pause to end").await;

    browser.click("button", "Reschedule all").await;
    browser.see("dialog", "Reschedule 3 runs?").await;
    let time = "document.querySelector('#time').value = '2200-01-02T03:04'";
    browser.eval(time).await;
    confirm(&mut browser, "3 runs", "3 runs rescheduled").await;
    let moved = scheduler.run(mails[0].id()).await?.unwrap();
    let due = browser
        .eval("new Date('2200-01-02T03:04').toISOString()")
        .await;
    assert_eq!(moved.due_at, Some(due.as_str().unwrap().parse()?));

    browser.click("td input", "").await;
    browser.click("tr:nth-child(2) input", "").await;
    browser.click(".runs header button", "Run now").await;
    confirm(&mut browser, "Start 2 selected runs now?", "2 runs moved").await;
    for run in [&mails[4], &mails[2]] {
        assert!(run.outcome().await?.is_success());
    }
    browser.click("button", "Retry all").await;
    browser
        .see_toast("warn", "None of these runs is failed")
        .await;

    browser.open(cluster.address("runs?job=mail")).await;
    browser.click("button", "Cancel all").await;
    confirm(&mut browser, "Cancel 4 runs?", "4 runs cancelled").await;

    browser.open(cluster.address("runs?state=ready")).await;
    browser.click(".wait a", &failed.id().to_string()).await;
    browser.click("button", "Discard").await;
    confirm(&mut browser, "Discard run", "is discarded").await;
    cluster.until_runs(RunState::Succeeded, 3).await;
    assert_eq!(browser.errors, [""; 0]);
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Export {
    account: u64,
}

impl JobArgs for Export {
    const JOB: &'static str = "export";
    type Output = String;
}

async fn a_runs_page_follows_it_from_waiting_to_its_result(cluster: &mut Cluster) -> Result {
    let release = CancellationToken::new();
    let export = || {
        let release = release.clone();
        JobSpec::typed(move |_: Export, ctx| {
            let release = release.clone();
            async move {
                ctx.step("fetch", async { Ok(1) }).await?;
                ctx.set_progress(3, 8);
                // It ignores its token, as a command may ignore TERM.
                release.cancelled().await;
                let line = "\x1b]0;title\x07\x1b[2K10%\r\x1b[1mwritten\x1b[0m\n";
                ctx.write_output(&(line.repeat(2000) + "the end"));
                Ok("export.zip".into())
            }
        })
    };
    let scheduler = cluster.start(|| [export(), idle_job("prepare")]).await?;
    let first = RunRequest::new("prepare").delay(HOUR);
    let first = scheduler.enqueue(first).await?.id();
    let request = RunRequest::of(&Export { account: u64::MAX }).after([first]);
    let run = scheduler.enqueue(request).await?.id();

    let mut browser = cluster.browse(&format!("run?run={run}")).await;
    browser.see(".notice", "Waits for other runs").await;
    browser.see("pre", &u64::MAX.to_string()).await;
    browser.click("dd a", &first.to_string()).await;
    browser.see(".notice", "Waits for its time").await;
    browser.click("button", "Run now").await;
    confirm(&mut browser, "Start run", "moved to the front").await;
    cluster.until_runs(RunState::Succeeded, 1).await;
    browser.eval("history.back()").await;
    browser.see(".progress", "3 of 8").await;
    browser.see(".step", "fetch").await;

    browser.click("button", "Cancel").await;
    confirm(&mut browser, "Cancel run", "asked to stop").await;
    browser.see("h1", "Stopping").await;
    browser.click(".heading a", "export").await;
    browser.see("h1", "Running\nStopping").await;
    browser.click("button", "Interrupt").await;
    release.cancel();
    scheduler.outcome(run).await?;
    browser.click("dialog .primary", "").await;
    browser.see_toast("warn", "No run was running").await;

    let again = scheduler
        .enqueue(RunRequest::of(&Export { account: 1 }))
        .await?;
    browser
        .open(cluster.address(&format!("run?run={}", again.id())))
        .await;
    again.outcome().await?;
    refresh(&mut browser).await;
    browser.see("pre", r#""export.zip""#).await;
    browser.see("dt", "Output, cut to its last 16 KiB").await;
    let output = "(pre => [pre.textContent.endsWith('\\nwritten\\nwritten\\nthe end'), pre.scrollTop > 0,
        pre.scrollHeight - pre.scrollTop - pre.clientHeight < 2])(document.querySelector('.output'))";
    assert_eq!(browser.eval(output).await, json!([true, true, true]));
    assert_eq!(browser.errors, [""; 0]);
    Ok(())
}

async fn an_interrupted_run_that_carries_on_is_shown_as_stopping(cluster: &mut Cluster) -> Result {
    let stubborn = || [JobSpec::new("stubborn", |_| std::future::pending())];
    cluster.start(stubborn).await?.enqueue("stubborn").await?;
    let mut browser = cluster.browse("job?job=stubborn").await;
    browser.click("button", "Interrupt").await;
    confirm(&mut browser, "Interrupt", "Asked 1 run to stop").await;
    browser.see("h1", "Stopping").await;
    browser.click("nav a", "Runs").await;
    browser.see("td", "Stopping").await;
    Ok(())
}
