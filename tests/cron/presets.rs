use hostling::cron::{Cron, presets};

use crate::support::{assert_runs, assert_same_runs, at, utc, zoned};

/// `09_30AM` as `09:30`.
fn clock_time(name: &str) -> String {
    let (digits, half) = match name {
        "MIDNIGHT" => ("12", "AM"),
        "NOON" => ("12", "PM"),
        _ => name.split_at(name.len() - 2),
    };
    let (hour, minute) = digits.split_once('_').unwrap_or((digits, "00"));
    let hour = hour.parse::<u32>().unwrap() % 12 + if half == "PM" { 12 } else { 0 };
    format!("{hour:02}:{minute}")
}

/// The seconds between runs that a name such as `EVERY_5_MINUTES` promises.
fn spacing(name: &str) -> Option<i64> {
    let rest = name.strip_prefix("EVERY_")?;
    let (count, unit) = rest.split_once('_').unwrap_or(("1", rest));
    let units = [("SECOND", 1), ("MINUTE", 60), ("HOUR", 3600)];
    let (_, seconds) = units
        .iter()
        .find(|(name, _)| *name == unit.trim_end_matches('S'))?;
    Some(count.trim_end_matches("ND").parse::<i64>().ok()? * seconds)
}

fn promise(name: &str) -> String {
    if let Some(time) = name.strip_prefix("EVERY_DAY_AT_") {
        return format!("At {} every day", clock_time(time));
    }
    if let Some(time) = name.strip_prefix("MONDAY_TO_FRIDAY_AT_") {
        return format!("At {} on Monday to Friday", clock_time(time));
    }
    if let Some(time) = name.strip_prefix("EVERY_1ST_DAY_OF_MONTH_AT_") {
        return format!("At {} on day 1 of the month", clock_time(time));
    }
    let on_the_first = |months| format!("At 00:00 on day 1 of the month in {months}");
    match name {
        "EVERY_WEEK" => "At 00:00 on Sunday".into(),
        "EVERY_WEEKDAY" => "At 00:00 on Monday to Friday".into(),
        "EVERY_WEEKEND" => "At 00:00 on Saturday and Sunday".into(),
        "EVERY_2ND_MONTH" => on_the_first("January, March, May, July, September and November"),
        "EVERY_QUARTER" => on_the_first("January, April, July and October"),
        "EVERY_6_MONTHS" => on_the_first("January and July"),
        "EVERY_YEAR" => on_the_first("January"),
        "EVERY_2ND_HOUR_FROM_1AM_THROUGH_11PM" => {
            "At minute 0 of hours 1 to 23 in steps of 2".into()
        }
        "EVERY_30_MINUTES_BETWEEN_9AM_AND_5PM" => "Every 30 minutes from 09:00 to 17:30".into(),
        "EVERY_30_MINUTES_BETWEEN_9AM_AND_6PM" => "Every 30 minutes from 09:00 to 18:30".into(),
        "EVERY_30_MINUTES_BETWEEN_10AM_AND_7PM" => "Every 30 minutes from 10:00 to 19:30".into(),
        _ => panic!("{name} is not tested"),
    }
}

#[test]
fn every_preset_does_what_its_name_says() {
    let midnight = at("2030-01-01T00:00Z");
    for (name, expression) in presets::ALL {
        match spacing(name) {
            Some(seconds) => {
                let runs = utc(expression).upcoming(midnight).take(2);
                let runs: Vec<_> = runs
                    .map(|run| run.duration_since(midnight).as_secs())
                    .collect();
                assert_eq!(runs, [seconds, 2 * seconds], "{name}");
            }
            None => assert_eq!(Cron::parse(expression).unwrap().describe(), promise(name)),
        }
    }
}

#[test]
fn every_preset_reads_by_name() {
    for (name, expression) in presets::ALL {
        assert_same_runs(&utc(name), &utc(expression));
        assert_same_runs(&utc(&name.to_lowercase()), &utc(expression));
    }
}

#[test]
fn hourly_presets_keep_running_through_a_repeated_hour() {
    let runs = [
        "2025-11-02T01:00-04:00",
        "2025-11-02T01:00-05:00",
        "2025-11-02T02:00-05:00",
    ];
    assert_runs(
        &zoned(presets::EVERY_HOUR, "America/New_York"),
        "2025-11-02T00:00-04:00",
        &runs,
    );
    for (name, expression) in presets::ALL
        .iter()
        .filter(|(name, _)| spacing(name) >= Some(3600))
    {
        assert!(expression.starts_with("0 *"), "{name}");
    }
}
