use crate::support::{assert_runs, at, zoned};

const NEW_YORK: &str = "America/New_York";

#[test]
fn a_time_skipped_in_spring_runs_once_at_the_change() {
    let runs = ["2025-03-09T03:00-04:00", "2025-03-10T02:30-04:00"];
    assert_runs(&zoned("30 2 * * *", NEW_YORK), "2025-03-08T12:00Z", &runs);
    assert_runs(
        &zoned("30 2 * * *", NEW_YORK),
        "2025-03-09T01:59:59.9-05:00",
        &runs,
    );
}

#[test]
fn a_time_repeated_in_autumn_runs_once() {
    let runs = ["2025-11-02T01:30-04:00", "2025-11-03T01:30-05:00"];
    assert_runs(&zoned("30 1 * * *", NEW_YORK), "2025-11-01T12:00Z", &runs);
    assert_runs(
        &zoned("30 1 * * *", NEW_YORK),
        "2025-11-02T01:10-05:00",
        &runs[1..],
    );
}

#[test]
fn skipped_times_merge_with_a_run_at_the_change() {
    let runs = ["2025-03-09T03:00-04:00", "2025-03-09T03:30-04:00"];
    assert_runs(
        &zoned("0,30 2,3 * * *", NEW_YORK),
        "2025-03-08T12:00Z",
        &runs,
    );
}

#[test]
fn a_wildcard_runs_on_both_passes_and_makes_nothing_up() {
    let runs = [
        "2025-11-02T01:30-04:00",
        "2025-11-02T01:00-05:00",
        "2025-11-02T01:30-05:00",
    ];
    assert_runs(
        &zoned("*/30 1 * * *", NEW_YORK),
        "2025-11-02T01:00-04:00",
        &runs,
    );
    assert_runs(
        &zoned("*/30 2 * * *", NEW_YORK),
        "2025-03-08T12:00Z",
        &["2025-03-10T02:00-04:00"],
    );
}

#[test]
fn the_second_pass_of_a_schedules_last_hour_still_runs() {
    let cron = zoned("0 */30 1 2 11 * 2025", NEW_YORK);
    assert_eq!(cron.upcoming(at("2020-01-01T00:00Z")).count(), 4);
}

#[test]
fn local_time_is_kept_beyond_the_zones_listed_changes() {
    let runs = ["2500-01-01T09:00-05:00", "2500-07-01T09:00-04:00"];
    assert_runs(&zoned("0 9 1 1,7 *", NEW_YORK), "2499-12-01T00:00Z", &runs);
}

#[test]
fn only_a_schedule_that_runs_in_the_repeated_hour_is_called_every_hour() {
    for (expression, english, runs) in [
        ("0 * * * *", "Every hour", 25),
        ("0 */1 * * *", "Every hour", 25),
        ("0 0/1 * * *", "At minute 0 of hours 0 to 23", 24),
        ("15 0-23 * * *", "At minute 15 of hours 0 to 23", 24),
        ("0/30 0/1 * * *", "Every 30 minutes from 00:00 to 23:30", 48),
    ] {
        let cron = zoned(expression, NEW_YORK);
        assert_eq!(cron.describe(), format!("{english} ({NEW_YORK})"));
        let long_day = (cron.upcoming(at("2025-11-01T23:59-04:00")))
            .take_while(|run| *run < at("2025-11-03T00:00-05:00"));
        assert_eq!(long_day.count(), runs, "{expression}");
    }
}
