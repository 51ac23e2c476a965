//! Finding one's way about, on a host with no database.

use std::time::Duration;

use axum::Router;
use axum::response::Html;
use hostling::scheduler::{RunRequest, Trigger};
use hostling::throttle::{Limits, Throttle};
use hostling::{CheckOutcome, service_fn};
use hostling_dashboard::{Routes, ServiceOutput};

use crate::chromium::Browser;
use crate::operator::{enter_token, signed_in};
use crate::support::{
    HOUR, TOKEN, echo_job, endless_job, eventually, host_with, idle_job, serve, started_host, token,
};

#[tokio::test]
#[ignore = "needs Chromium"]
async fn an_operator_signs_in_finds_a_job_runs_it_sees_it_fail_and_pauses_it() {
    let others = (0..200).map(|n| idle_job(&format!("archive/{n:03}")));
    let wanted = echo_job("reports/daily").trigger(Trigger::every(HOUR));
    let (host, address) = started_host(others.chain([wanted])).await;
    let mut browser = Browser::launch().await;

    browser.open(format!("http://{address}/")).await;
    enter_token(&mut browser, "not-the-token-at-all").await;
    browser.see(".error", "That is not the token").await;
    enter_token(&mut browser, TOKEN).await;

    browser.click("nav a", "Jobs").await;
    browser.click("a", "Next").await;
    browser.see("td", "archive/050").await;
    browser.click("input[type=search]", "").await;
    browser.type_text("DAILY").await;
    browser.click("td a", "reports/daily").await;

    browser.click("button", "Run now").await;
    browser.type_text(r#"{"error": "no paper", "#).await;
    browser.click("dialog button", "Run").await;
    browser.see("dialog .error", "not JSON").await;
    browser.click("textarea", "").await;
    browser.type_text(r#""id": 9007199254740993}"#).await;
    browser.click("dialog button", "Run").await;

    browser.see("summary .badge", "Failed").await;
    browser.click("summary", "no paper").await;
    browser.see("pre", r#""id":9007199254740993"#).await;

    browser.click(".heading button", "Pause").await;
    browser.see("h1", "Job paused").await;
    let job = host.scheduler().job("reports/daily").await.unwrap();
    assert!(job.unwrap().paused);
    // The row that was opened has survived the update.
    browser.see("pre", "no paper").await;

    browser.click("nav a", "Runs").await;
    browser.click("td a.id", "").await;
    browser.see("pre", r#""id": 9007199254740993"#).await;

    browser.click("button", "Sign out").await;
    browser.see("button", "Sign in").await;
    let own = format!("http://{address}/");
    let is_own = |url: &String| url.starts_with(&own) || url.starts_with("data:");
    assert!(browser.requests.iter().all(is_own));
    assert!(!browser.requests.iter().any(|url| url.contains(TOKEN)));
    assert_eq!(browser.errors, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn markup_stays_text_and_fits_a_phone_in_every_view() {
    let markup = |what: &str| format!("<u id='x'>{what}\"&amp;{}", "W".repeat(80));
    let key = markup("group") + "/..?a=#b%";
    let output = ServiceOutput::default();
    output.write_line(&markup("service"), &markup("line"));
    let (mut host, address) = host_with(|it| it.token(token()).service_output(output));
    let failing = service_fn(markup("service"), move |_| async move {
        anyhow::bail!(markup("crash"))
    });
    host.add_hosted_service(failing).ignore_failure();
    let check = move || async move { Ok(CheckOutcome::degraded(markup("warning"))) };
    host.health().add_check(markup("check"), check);
    let (scheduler, throttle) = (host.scheduler(), Throttle::new(Limits::new()).unwrap());
    (scheduler.register_throttle(markup("throttle"), throttle)).unwrap();
    let job = echo_job(&key)
        .timeout(Duration::MAX)
        .ordered_per_partition()
        .description(markup("description"))
        .data([("note", markup("data"))])
        .trigger(Trigger::every(HOUR).name(markup("trigger")));
    scheduler.add_job(job).await.unwrap();
    let endless = endless_job(&markup("endless")).trigger(Trigger::now().name(markup("now")));
    scheduler.add_job(endless).await.unwrap();
    host.start().await.unwrap();
    let request = RunRequest::new(&key).data([("error", markup("error"))]);
    let request = request.partition(markup("partition"));
    let run = scheduler.enqueue(request).await.unwrap();
    run.outcome().await.unwrap();

    let mut browser = signed_in(format!("http://{address}/")).await;
    browser.resize(360).await;
    for (selector, link, texts) in [
        ("nav a", "Overview", &["group", "error", "crash"][..]),
        ("td a", "error", &["group", "error", "partition"]),
        ("td a.id", "", &["group", "error", "partition", "data"]),
        ("nav a", "Partitions", &["group", "partition"]),
        ("nav a", "Services", &["service", "check", "warning"]),
        ("td a", "service", &["service", "crash", "line"]),
        ("nav a", "Runs", &["endless", "error"]),
        ("nav a", "Throttles", &["throttle"]),
        ("nav a", "Jobs", &["group", "description"]),
        ("td a", "group", &["trigger", "error", "data"]),
    ] {
        browser.click(selector, link).await;
        for text in texts {
            let script = format!(
                "!document.querySelector('[aria-busy]')
                    && document.querySelector('main').textContent.includes(\"<u id='x'>{text}\")"
            );
            browser.wait_for(&script).await;
        }
        let open_all = "document.querySelectorAll('details').forEach(row => row.open = true)";
        browser.eval(open_all).await;
        let is_text = browser.eval("!document.querySelector('u, #x')").await;
        assert_eq!(is_text, true, "{link}");
        let width = browser.eval("document.documentElement.scrollWidth").await;
        assert!(width.as_u64().unwrap() <= 360, "{link} is {width} wide");
    }
    browser.click(".heading button", "Pause").await;
    browser.see_toast("good", &format!("Paused {key}")).await;
    assert_eq!(browser.errors, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn the_keyboard_alone_runs_a_job_under_a_nested_path() {
    let (host, _) = started_host([idle_job("backup"), idle_job("report")]).await;
    let routes = Routes::new(&host.context(), token()).into_router();
    let address = serve(Router::new().nest_service("/admin/ops", routes));
    let mut browser = signed_in(format!("http://{address}/admin/ops#jobs")).await;

    browser.see("td", "backup").await;
    browser.press("/").await;
    browser.type_text("rep").await;
    let one_row = "document.querySelectorAll('tbody tr').length === 1";
    browser.wait_for(one_row).await;
    for key in ["Tab", "Tab", "Enter"] {
        browser.press(key).await;
    }
    browser.see("dialog", "Run report now").await;
    for key in ["Tab", "Tab", "Enter"] {
        browser.press(key).await;
    }
    browser.see(".recent .good", "").await;
    browser.see("[aria-label='Run: report']:focus", "").await;
    assert_eq!(browser.errors, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn the_page_follows_the_host_and_interrupts_retries_and_discards() {
    let (host, address) = started_host([endless_job("slow"), echo_job("flaky")]).await;
    let scheduler = host.scheduler();
    let mut browser = signed_in(format!("http://{address}/#job?job=slow")).await;
    browser.see(".empty", "It has not run yet").await;

    scheduler.enqueue_many(["slow"; 2]).await.unwrap();
    browser.see("h1", "2 running").await;
    browser.click(".heading a", "See runs").await;
    browser.click("td button", "Cancel").await;
    browser.click("dialog button", "Yes").await;
    browser.see_toast("good", "asked to stop").await;
    browser.click("td a", "slow").await;
    browser.click(".heading button", "Interrupt").await;
    browser.click("dialog button", "Interrupt").await;
    browser
        .see(".attempt + .attempt summary", "Interrupted")
        .await;

    let request = RunRequest::new("flaky").data([("error", "no paper")]);
    scheduler.enqueue(request).await.unwrap();
    // The address of what was once a view of its own.
    browser.open(format!("http://{address}/#failed")).await;
    browser.click(".runs td button", "Retry").await;
    eventually("it has failed again", async || {
        scheduler.history("flaky").await.unwrap().len() == 2
    })
    .await;
    browser.click("nav a", "Nodes").await;
    browser.see(".empty", "No nodes").await;
    browser.eval("history.back()").await;
    browser.click("button", "Discard all").await;
    browser.click("dialog button", "Discard").await;
    browser.see(".empty", "No failed runs").await;

    host.stop().await.unwrap();
    browser.see(".notice", "The host does not answer").await;
    assert_eq!(browser.errors, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_read_only_page_has_no_actions() {
    let (mut host, address) = host_with(|dashboard| dashboard.token(token()).read_only(true));
    host.scheduler().add_job(idle_job("report")).await.unwrap();
    host.start().await.unwrap();
    let mut browser = signed_in(format!("http://{address}/#job?job=report")).await;
    browser.see("h1", "report").await;
    browser.see(".badge", "Read-only").await;
    let controls = "document.querySelectorAll('main :is(button, [type=checkbox])').length";
    assert_eq!(browser.eval(controls).await, 0);
    host.scheduler().enqueue("report").await.unwrap();
    browser.click("nav a", "Runs").await;
    browser.see("td", "Succeeded").await;
    assert_eq!(browser.eval(controls).await, 0);
}

/// Another port of the same machine is the hardest case: the browser sends it the cookie.
#[tokio::test]
#[ignore = "needs Chromium"]
async fn another_site_cannot_act_through_a_signed_in_browser() {
    let (host, address) = started_host([]).await;
    let form = format!(
        r#"<form method="post" enctype="text/plain" action="http://{address}/api/pause">
           <input name='{{"group": "' value='"}}'><button>Send</button></form>"#
    );
    let other_site = serve(Router::new().fallback(async || Html(form)));
    let mut browser = signed_in(format!("http://{address}/")).await;

    browser.open(format!("http://{other_site}/")).await;
    browser.see("button", "Send").await;
    let script = format!(
        "Promise.allSettled(['cors', 'no-cors'].map(mode => fetch('http://{address}/api/pause', {{
            method: 'POST', mode, credentials: 'include', body: '{{\"all\": true}}',
            headers: {{ 'Content-Type': 'application/json' }},
        }}))).then(tries => tries.length)"
    );
    assert_eq!(browser.eval(&script).await, 2);
    browser.click("button", "Send").await;
    browser.see("body", "other sites are refused").await;

    let overview = host.scheduler().overview().await.unwrap();
    assert!(!overview.paused && overview.paused_groups.is_empty());
}
