use hostling::Result;
use hostling::jiff::SignedDuration;
use hostling::jiff::tz::TimeZone;
use hostling::scheduler::{Misfire, Trigger};

use crate::stage::{Stage, pass, secs, settle};

fn cron(expression: &str) -> Trigger {
    Trigger::cron(expression).unwrap().timezone(TimeZone::UTC)
}

#[tokio::test(start_paused = true)]
async fn a_wait_looks_at_the_clock_again_after_a_suspend() -> Result {
    let mut stage = Stage::new();
    stage
        .start([stage.job("a", 0).trigger(cron("0 9 * * *"))])
        .await?;
    stage.clock.step(SignedDuration::from_secs(9 * 3600 - 10));
    pass(60).await;
    assert_eq!(stage.diary.take(), "a@10");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_step_forward_is_a_misfire() -> Result {
    let mut stage = Stage::new();
    let policies = [
        ("once", Misfire::RunOnce),
        ("skip", Misfire::Skip),
        ("all", Misfire::RunAll { cap: 2 }),
    ];
    let jobs =
        policies.map(|(key, misfire)| stage.job(key, 0).misfire(misfire).trigger(cron("@hourly")));
    stage.start(jobs).await?;
    stage.clock.step(SignedDuration::from_mins(5 * 60 + 30));
    pass(1800).await;
    let [four, five, six] = [4, 5, 6].map(|hour| format!("2030-01-01T0{hour}:00:00Z"));
    assert_eq!(stage.ticks("once").await, [&*five, &six]);
    assert_eq!(stage.ticks("skip").await, [&*six]);
    assert_eq!(stage.ticks("all").await, [four, five, six]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_jump_over_billions_of_ticks_is_one_run() -> Result {
    let mut stage = Stage::new();
    stage
        .start([stage.job("a", 0).trigger(cron("* * * * * *"))])
        .await?;
    stage.clock.step(SignedDuration::from_hours(24 * 146_097));
    settle().await;
    assert_eq!(stage.ticks("a").await, ["2430-01-01T00:00:00Z"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn after_a_step_back_nothing_fires_early_and_no_instant_twice() -> Result {
    let mut stage = Stage::new();
    stage
        .start([stage.job("a", 0).trigger(cron("* * * * *"))])
        .await?;
    pass(59).await;
    stage.clock.step(SignedDuration::from_secs(-1));
    pass(2).await;
    stage.clock.step(SignedDuration::from_secs(-30));
    // Nor does a new schedule repeat the tick.
    stage
        .scheduler
        .replace_trigger("a", cron("0-59 * * * *"))
        .await?;
    pass(90).await;
    assert_eq!(stage.diary.take(), "a@61 a@151");
    assert_eq!(
        stage.ticks("a").await,
        ["2030-01-01T00:01:00Z", "2030-01-01T00:02:00Z"]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn delays_and_intervals_ignore_the_wall_clock() -> Result {
    let mut stage = Stage::new();
    let jobs = [
        stage.job("every", 0).trigger(Trigger::every(secs(10))),
        stage.job("after", 0).trigger(Trigger::after(secs(15))),
    ];
    stage.start(jobs).await?;
    stage.clock.step(SignedDuration::from_hours(5));
    pass(12).await;
    stage.clock.step(SignedDuration::from_hours(-9));
    pass(8).await;
    assert_eq!(stage.diary.take(), "every@10 after@15 every@20");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn however_short_a_stall_its_missed_ticks_are_one_run() -> Result {
    let mut stage = Stage::new();
    let period = std::time::Duration::from_millis(100);
    stage
        .start([stage.job("a", 0).trigger(Trigger::every(period))])
        .await?;
    // Unlike a sleep, this moves the clock without running anything on the way.
    tokio::time::advance(period * 5 / 2).await;
    tokio::time::sleep(period).await;
    assert_eq!(stage.diary.take(), "a@0.25 a@0.3");
    Ok(())
}
