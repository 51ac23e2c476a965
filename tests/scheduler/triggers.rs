use std::collections::BTreeSet;

use hostling::Result;
use hostling::cron::parse_zone;
use hostling::jiff::civil::{Weekday, date, time as clock};
use hostling::jiff::tz::TimeZone;
use hostling::scheduler::{CalendarUnit, Misfire, Overlap, Scope, Trigger};

use crate::stage::{START, Stage, pass, secs, time};

const DAY: u64 = 86_400;

fn upcoming(trigger: Trigger, count: usize) -> Vec<String> {
    trigger
        .upcoming(time(START))
        .take(count)
        .map(|tick| tick.strftime("%m-%d %H:%M").to_string())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_schedule_keeps_its_zone_across_a_clock_change() -> Result {
    let mut stage = Stage::at("2030-03-09T00:00Z");
    let zone = parse_zone("America/New_York")?;
    let daily = Trigger::calendar(1, CalendarUnit::Days).starts_at(time("2030-03-09T14:00Z"));
    let jobs = [
        stage
            .job("cron", 0)
            .trigger(Trigger::cron("0 9 * * *")?.timezone(zone.clone())),
        stage.job("calendar", 0).trigger(daily.timezone(zone)),
    ];
    stage.start(jobs).await?;
    pass(2 * DAY).await;
    for job in ["cron", "calendar"] {
        assert_eq!(
            stage.ticks(job).await,
            ["2030-03-09T14:00:00Z", "2030-03-10T13:00:00Z"]
        );
    }
    Ok(())
}

#[test]
fn calendar_intervals_count_from_their_start() {
    let every = |count, unit, start| {
        Trigger::calendar(count, unit)
            .starts_at(time(start))
            .timezone(TimeZone::UTC)
    };
    let monthly = every(1, CalendarUnit::Months, "2030-01-31T08:00Z");
    assert_eq!(
        upcoming(monthly, 3),
        ["01-31 08:00", "02-28 08:00", "03-31 08:00"]
    );
    let fortnightly = every(2, CalendarUnit::Weeks, "2001-01-05T08:00Z");
    assert_eq!(upcoming(fortnightly, 2), ["01-11 08:00", "01-25 08:00"]);
    let unanchored = Trigger::calendar(3, CalendarUnit::Days).timezone(TimeZone::UTC);
    assert_eq!(upcoming(unanchored, 2), ["01-04 00:00", "01-07 00:00"]);
}

#[test]
fn a_skipped_hour_moves_one_calendar_tick_only() -> Result {
    let trigger = Trigger::calendar(1, CalendarUnit::Days)
        .starts_at(time("2030-03-09T02:30-05:00"))
        .timezone(parse_zone("America/New_York")?);
    assert_eq!(
        upcoming(trigger, 3),
        ["03-09 07:30", "03-10 07:30", "03-11 06:30"]
    );
    Ok(())
}

#[test]
fn start_and_end_times_bound_a_trigger_and_are_included() -> Result {
    let hourly = Trigger::cron("0 * * * *")?.timezone(TimeZone::UTC);
    let bounded = hourly
        .starts_at(time("2030-01-02T03:00Z"))
        .ends_at(time("2030-01-02T04:00Z"));
    assert_eq!(upcoming(bounded, 9), ["01-02 03:00", "01-02 04:00"]);
    assert_eq!(
        upcoming(Trigger::every(secs(60)).times(2), 9),
        ["01-01 00:01", "01-01 00:02"]
    );
    Ok(())
}

#[test]
fn exclusions_leave_out_holidays_weekdays_and_windows() -> Result {
    let daily = Trigger::cron("0 9 * * *")?
        .timezone(parse_zone("Asia/Tokyo")?)
        .except_dates([date(2030, 1, 3)])
        .except_weekdays([Weekday::Saturday, Weekday::Sunday]);
    assert_eq!(
        upcoming(daily, 3),
        ["01-02 00:00", "01-04 00:00", "01-07 00:00"]
    );

    let not_at_night = |trigger: Trigger| {
        trigger
            .timezone(TimeZone::UTC)
            .except_between(clock(18, 0, 0, 0), clock(12, 0, 0, 0))
    };
    let every_3_hours = not_at_night(Trigger::every(secs(3 * 3600)));
    assert_eq!(
        upcoming(every_3_hours, 3),
        ["01-01 12:00", "01-01 15:00", "01-02 12:00"]
    );
    assert_eq!(upcoming(not_at_night(Trigger::now()), 3), ["01-01 12:00"]);
    Ok(())
}

#[test]
fn an_excluded_window_holds_on_both_passes_of_a_repeated_hour() -> Result {
    let trigger = Trigger::every(secs(1800))
        .starts_at(time("2030-11-03T01:00-04:00"))
        .timezone(parse_zone("America/New_York")?)
        .except_between(clock(1, 30, 0, 0), clock(3, 0, 0, 0));
    assert_eq!(
        upcoming(trigger, 3),
        ["11-03 05:00", "11-03 06:00", "11-03 08:00"]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_runs_without_moving_ticks() -> Result {
    let mut stage = Stage::new();
    stage
        .start([stage
            .job("a", 0)
            .trigger(Trigger::every(secs(60)).jitter(secs(10)))])
        .await?;
    pass(50 * 60 + 11).await;
    let history = stage.scheduler.history("a").await?;
    assert_eq!(history.len(), 50);
    assert!(
        history
            .iter()
            .all(|run| run.scheduled_at.as_second() % 60 == 0)
    );
    let delays = history
        .iter()
        .map(|run| run.scheduled_at.duration_until(run.started_at).as_millis());
    let delays: BTreeSet<_> = delays.collect();
    assert!(
        delays.len() > 25 && delays.iter().all(|delay| (0..=10_001).contains(delay)),
        "{delays:?}"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_overlap_policy_treats_a_slow_run_its_own_way() -> Result {
    for (overlap, expected) in [
        (Overlap::Skip, "a@2 a@8"),
        (Overlap::Queue, "a@2 a@7 a@12"),
        (Overlap::Allow, "a@2 a@4 a@6 a@8 a@10 a@12"),
        (Overlap::Replace, "a@2 a@5 a@7 a@9 a@11"),
    ] {
        let mut stage = Stage::new();
        let job = stage.job("a", 5).overlap(overlap).grace(secs(1));
        stage.start([job.trigger(Trigger::every(secs(2)))]).await?;
        pass(12).await;
        assert_eq!(stage.diary.take(), expected, "{overlap:?}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn queued_ticks_are_bounded() -> Result {
    let mut stage = Stage::new();
    let job = stage.job("a", DAY).overlap(Overlap::Queue);
    stage.start([job.trigger(Trigger::every(secs(1)))]).await?;
    pass(1100).await;
    let job = stage.scheduler.job("a").await?.unwrap();
    assert_eq!(
        (job.running, job.waiting, job.counts.skipped),
        (1, 1000, 99)
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn catching_up_runs_one_tick_after_another() -> Result {
    let mut stage = Stage::new();
    let job = stage.job("a", 1).misfire(Misfire::RunAll { cap: 100 });
    stage.start([job.trigger(Trigger::every(secs(10)))]).await?;
    stage.scheduler.pause("a").await?;
    pass(35).await;
    stage.scheduler.resume("a").await?;
    pass(5).await;
    assert_eq!(stage.diary.take(), "a@35 a@36 a@37 a@40");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn pauses_are_separate_switches() -> Result {
    let mut stage = Stage::new();
    let every = |key| stage.job(key, 0).trigger(Trigger::every(secs(10)));
    let [first, second, outside] = ["group/first", "group/second", "groupie"].map(every);
    stage.start([first, outside]).await?;
    let scheduler = &stage.scheduler;
    scheduler.pause(Scope::group("group")).await?;
    scheduler.pause("group/first").await?;
    scheduler.add_job(second).await?;
    pass(11).await;
    scheduler.resume(Scope::All).await?;
    pass(1).await;
    scheduler.resume(Scope::group("group")).await?;
    pass(10).await;
    scheduler.resume("group/first").await?;
    pass(8).await;
    for (job, seconds) in [("groupie", 3), ("group/second", 2), ("group/first", 1)] {
        let ticks = ["10", "20", "30"].map(|second| format!("2030-01-01T00:00:{second}Z"));
        assert_eq!(stage.ticks(job).await, ticks[3 - seconds..]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_year_of_schedules_runs_on_the_simulated_clock() -> Result {
    let mut stage = Stage::new();
    let zone = parse_zone("Europe/Paris")?;
    let cron =
        |key| Trigger::cron(key).map(|it| stage.job(key, 0).trigger(it.timezone(zone.clone())));
    stage
        .start([cron("@hourly")?, cron("30 2 * * *")?, cron("0 9 L * *")?])
        .await?;
    pass(365 * DAY).await;
    for (job, runs) in [("@hourly", 8760), ("30 2 * * *", 365), ("0 9 L * *", 12)] {
        assert_eq!(
            stage.scheduler.job(job).await?.unwrap().counts.succeeded,
            runs
        );
    }
    Ok(())
}
