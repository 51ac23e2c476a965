//! Finding jobs, reading their schedules, and what holds them.

use hostling::Result;
use hostling::cron::parse_zone;
use hostling::jiff::Timestamp;
use hostling::jiff::civil::Weekday;
use hostling::scheduler::{CalendarUnit, Trigger};
use serde_json::json;

use crate::cluster::{Cluster, on_both_databases};
use crate::operator::confirm;
use crate::support::idle_job;

on_both_databases!(
    a_job_is_found_on_a_phone_and_says_when_it_runs_and_what_holds_it,
    a_schedule_names_its_zone_even_if_that_is_the_default,
);

async fn a_job_is_found_on_a_phone_and_says_when_it_runs_and_what_holds_it(
    cluster: &mut Cluster,
) -> Result {
    let trigger = Trigger::at("2200-01-31T11:00Z".parse::<Timestamp>()?)
        .timezone(parse_zone("Europe/Paris")?)
        .except_weekdays([Weekday::Sunday]);
    let transfer = || idle_job("bank/Überweisung").trigger(trigger.clone());
    let scheduler = cluster.start(|| [transfer(), idle_job("other")]).await?;
    let mut browser = cluster.browse("nodes").await;
    for (method, params) in [
        (
            "Emulation.setTimezoneOverride",
            json!({ "timezoneId": "Asia/Tokyo" }),
        ),
        ("Emulation.setLocaleOverride", json!({ "locale": "en-GB" })),
    ] {
        browser.call(method, params).await;
    }
    browser.resize(360).await;
    browser.eval("window.isOld = true; location.reload()").await;
    browser.wait_for("!window.isOld").await;

    browser.click("nav a", "Jobs").await;
    browser.see("td", "31 Jan 2200, 20:00:00 GMT+9").await;
    let schedule = "Once, at 2200-01-31 12:00, except Sundays (Europe/Paris)";
    browser.see("td", schedule).await;
    browser.click("input[type=search]", "").await;
    browser.type_text("überw").await;
    browser.see_no("td", "other").await;

    browser.click("td a", "Überweisung").await;
    browser.click("td button", "Pause").await;
    browser.see("h1", "Trigger paused").await;
    browser.click("nav a", "Jobs").await;
    browser.see("td", "Trigger paused").await;
    browser.click("td button", "Pause").await;
    browser.see("td", "Job paused").await;
    browser.click(".filters a", "bank").await;
    browser.click(".heading button", "Pause group").await;
    confirm(&mut browser, "Pause the group bank?", "Paused the group").await;
    browser
        .see("td", "Group paused\nJob paused\nTrigger paused")
        .await;
    browser.click("td button", "Resume").await;
    let still = "Still held: the group bank is paused, and its trigger is paused.";
    browser.see_toast("warn", still).await;

    // Back takes the search box and a dialog with it.
    browser.click("input[type=search]", "").await;
    browser.type_text("nothing").await;
    browser.see(".empty", "No job matches").await;
    browser.eval("history.back()").await;
    browser.see("td", "other").await;
    assert_eq!(
        browser.eval("document.querySelector('input').value").await,
        ""
    );
    browser.click("tr:last-child button", "Run").await;
    browser
        .type_text(r#"{"id": 123456789012345678901234567890}"#)
        .await;
    browser.click("dialog .primary", "").await;
    browser.see("dialog .error", "would be rounded").await;
    browser.eval("history.back()").await;
    browser.see_no("dialog", "").await;
    assert_eq!(scheduler.runs(Default::default()).await?, []);
    assert_eq!(browser.errors, [""; 0]);
    Ok(())
}

async fn a_schedule_names_its_zone_even_if_that_is_the_default(cluster: &mut Cluster) -> Result {
    let daily = Trigger::cron("0 9 * * *")?.name("daily");
    let monthly = Trigger::calendar(1, CalendarUnit::Months)
        .name("monthly")
        .starts_at("2200-01-31T11:00Z".parse::<Timestamp>()?)
        .timezone(parse_zone("Europe/Paris")?);
    let report = || {
        [idle_job("report")
            .trigger(daily.clone())
            .trigger(monthly.clone())]
    };
    cluster.start(report).await?;
    let mut browser = cluster.browse("job?job=report").await;
    let zone = parse_zone("system")?;
    let default = format!("({}", zone.iana_name().unwrap_or_default());
    browser.see("tbody tr:first-child", &default).await;
    browser
        .see("td", "Every month, from 2200-01-31 12:00 (Europe/Paris)")
        .await;
    Ok(())
}
