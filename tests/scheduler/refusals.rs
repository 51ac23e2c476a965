use std::time::Duration;

use hostling::Result;
use hostling::cron::parse_zone;
use hostling::jiff::civil::{Weekday, time as clock};
use hostling::jiff::{SignedDuration, Timestamp};
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{CalendarUnit, JobSpec, Misfire, Query, RunRequest, Store, Trigger};
use serde_json::json;

use crate::stage::{Stage, pass, secs, time};

#[tokio::test(start_paused = true)]
async fn a_job_that_cannot_work_is_refused_with_the_cause_and_the_place() -> Result {
    let stage = Stage::new();
    let job = || stage.job("a", 0);
    let with = |trigger: Trigger| job().trigger(trigger.name("t"));
    let deep = (0..1000).fold(json!(1), |inner, _| serde_json::Value::Array(vec![inner]));
    let (noon, later) = (clock(12, 0, 0, 0), time("2031-01-01T00:00Z"));
    for (job, expected) in [
        (stage.job(" ", 0), "the key is empty"),
        (stage.job("group/", 0), "the name is empty"),
        (
            stage.job("a\nb", 0),
            r#"job "a\nb": the key "a\nb" has a control character"#,
        ),
        (stage.job(&"a".repeat(256), 0), "the limit is 255"),
        (job().max_concurrency(0), "the concurrency limit is 0"),
        (job().timeout(Duration::ZERO), "the timeout is zero"),
        (job().misfire(Misfire::RunAll { cap: 0 }), "use 1 to 1000"),
        (job().data([("k", "x".repeat(1 << 20))]), "more than 1 MiB"),
        (
            job().data([("k", deep)]),
            r#"key "k": it nests more than 64 deep"#,
        ),
        (job().throttle("api"), r#"no throttle "api" is registered"#),
        (
            JobSpec::for_handler("a", "mail"),
            r#"no handler "mail" is registered"#,
        ),
        (
            job().trigger(Trigger::now()).trigger(Trigger::now()),
            "give each trigger its own name",
        ),
        (
            with(Trigger::every(Duration::ZERO)),
            r#"job "a": trigger "t": the interval is 0ns"#,
        ),
        (
            with(Trigger::calendar(0, CalendarUnit::Days)),
            "the calendar interval is zero",
        ),
        (
            with(Trigger::every(secs(86_400)).timezone(parse_zone("Europe/Paris")?)),
            "use a calendar interval",
        ),
        (with(Trigger::now().times(0)), "0 times"),
        (
            with(Trigger::now().jitter(Duration::MAX)),
            "longer than a year",
        ),
        (
            with(Trigger::now().except_between(noon, noon)),
            "starts and ends at 12:00:00",
        ),
        (with(Trigger::cron("0 0 30 2 *")?), "it can never fire"),
        (
            with(Trigger::cron("0 0 * * MON")?.except_weekdays([Weekday::Monday])),
            "it can never fire",
        ),
        (
            with(
                Trigger::every(secs(1))
                    .starts_at(later)
                    .ends_at(later - secs(1)),
            ),
            "it can never fire",
        ),
        (with(Trigger::every(Duration::MAX)), "it can never fire"),
        (with(Trigger::after(Duration::MAX)), "it can never fire"),
        (
            with(Trigger::calendar(u32::MAX, CalendarUnit::Months)),
            "it can never fire",
        ),
    ] {
        let error = stage
            .scheduler
            .add_job(job)
            .await
            .expect_err(expected)
            .to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(stage.scheduler.jobs(Query::all()).await?, []);
    assert!(stage.scheduler.max_concurrency(0).is_err());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_request_beyond_the_limits_is_refused() -> Result {
    let mut stage = Stage::new();
    stage.start([stage.job("a", 0)]).await?;
    let request = || RunRequest::new("a");
    assert!(
        stage
            .scheduler
            .enqueue(request().data([("k", "x".repeat(1 << 20))]))
            .await
            .is_err()
    );
    assert!(
        stage
            .scheduler
            .enqueue(request().idempotency_key(""))
            .await
            .is_err()
    );
    assert!(stage.host.store(Store::open("memory")?).is_err());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_trigger_whose_end_has_passed_does_not_keep_a_program_from_starting() -> Result {
    let mut stage = Stage::new();
    let ended = Trigger::every(secs(1)).ends_at(time("2029-01-01T00:00Z"));
    stage.start([stage.job("a", 0).trigger(ended)]).await?;
    assert_eq!(stage.scheduler.job("a").await?.unwrap().triggers, 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn extreme_values_work() -> Result {
    let mut stage = Stage::new();
    let forever = Duration::MAX;
    let failing = JobSpec::new("failing", |_| async { anyhow::bail!("no") })
        .retry(Retry::times(u32::MAX).backoff(Backoff::fixed(forever).jitter()));
    let jobs = [
        stage
            .job("patient", 1)
            .timeout(forever)
            .grace(forever)
            .trigger(Trigger::now()),
        stage.job("first", 0).trigger(Trigger::at(Timestamp::MIN)),
        stage
            .job("last", 0)
            .trigger(Trigger::at(time("9999-12-30T00:00Z"))),
        stage.job("daily", 0).trigger(Trigger::cron("@daily")?),
        failing.trigger(Trigger::now()),
    ];
    stage.start(jobs).await?;
    assert_eq!(stage.scheduler.interrupt_job("patient").await?, 1);
    stage.clock.step(SignedDuration::MAX);
    pass(2).await;
    for job in stage.scheduler.jobs(Query::all()).await? {
        assert_eq!((job.recent.len(), job.triggers), (1, 0), "{}", job.key);
    }
    Ok(stage.host.stop().await?)
}
