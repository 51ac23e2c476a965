use hostling::cron::{Cron, Dialect, IntoCron, parse_zone};
use jiff::tz::TimeZone;

use crate::support::{assert_mentions, assert_runs, assert_same_runs, refusal, utc};

fn schedule(expression: &str) -> Cron {
    expression
        .parse::<cron::Schedule>()
        .unwrap()
        .into_cron()
        .unwrap()
}

#[test]
fn an_expression_with_two_readings_is_refused_with_both() {
    let readings = [
        "\"At 12:00 on Tuesday to Saturday\"",
        "quartz as \"At 12:00 on Monday to Friday\"",
    ];
    assert_mentions(&refusal("0 0 12 ? * 2-6"), &readings);
    assert_mentions(&refusal("0 0 12 ? * 6L"), &["last Saturday", "last Friday"]);
    assert_mentions(
        &refusal("0 0 12 ? * 2#1 2030"),
        &["1st Tuesday", "1st Monday"],
    );
}

#[test]
fn seven_fields_that_the_cron_crate_reads_differently_are_refused() {
    assert_mentions(
        &refusal("0 0 12 * * 2 *"),
        &["Tuesday", "cron-crate as", "Monday"],
    );
    assert_mentions(
        &refusal("0 0 12 13 * FRI *"),
        &["or on Friday", "if it is Friday"],
    );
}

#[test]
fn naming_the_dialect_settles_it() {
    let read = |dialect| {
        Cron::parse_as("0 0 12 ? * 2", dialect)
            .unwrap()
            .timezone(TimeZone::UTC)
    };
    assert_same_runs(&read(Dialect::Standard), &utc("0 12 * * TUE"));
    assert_same_runs(&read(Dialect::Quartz), &utc("0 12 * * MON"));
}

#[test]
fn an_expression_with_one_reading_needs_no_dialect() {
    for (text, same) in [
        ("0 0 12 ? * MON-FRI", "0 12 * * 1-5"),
        ("0 0 12 15 * ?", "0 12 15 * *"),
        ("0 0 12 ? * 1-7", "0 12 * * *"),
        ("0 0 12 ? * 0", "0 12 * * SUN"),
        ("0 12 ? * 2", "0 12 * * TUE"),
        ("0 0 12 * * MON *", "0 12 * * MON"),
    ] {
        assert_same_runs(&utc(text), &utc(same));
    }
}

#[test]
fn quartz_is_suggested_but_never_guessed() {
    assert_mentions(&refusal("0 0 17 ? * L"), &["valid in the quartz dialect"]);
    assert_mentions(&refusal("0 /5 * * * ?"), &["valid in the quartz dialect"]);
}

#[test]
fn quartz_keeps_its_own_rules() {
    for (text, problem) in [
        ("0 0 12 * * *", "exactly one"),
        ("0 0 12 ? * ?", "exactly one"),
        ("0 12 * * ?", "expected 6 fields"),
        ("0 0/60 * * * ?", "larger than the field"),
        ("0 0 12 ? * 0", "1-7 (1 is Sunday)"),
    ] {
        assert_mentions(
            &Cron::parse_as(text, Dialect::Quartz)
                .unwrap_err()
                .to_string(),
            &[problem],
        );
    }
}

#[test]
fn a_schedule_keeps_the_meaning_that_its_crate_gives_it() {
    for (text, same) in [
        ("0 0 0 * * 1-6", "0 0 * * SUN-FRI"),
        ("@weekly", "0 0 * * SUN"),
        ("0, 30 0 9 * * Mon", "0,30 0 9 * * MON"),
    ] {
        assert_same_runs(&schedule(text).timezone(TimeZone::UTC), &utc(same));
    }
    let friday_the_13th = schedule("0 0 0 13 * Fri 2030/2").timezone(TimeZone::UTC);
    let runs = [
        "2030-09-13T00:00Z",
        "2030-12-13T00:00Z",
        "2032-02-13T00:00Z",
    ];
    assert_runs(&friday_the_13th, "2020-01-01T00:00Z", &runs);
}

#[test]
fn a_schedule_follows_the_rule_for_clock_changes() {
    let new_york = |text| schedule(text).timezone(parse_zone("America/New_York").unwrap());
    assert_runs(
        &new_york("0 30 2 * * *"),
        "2025-03-08T12:00Z",
        &["2025-03-09T03:00-04:00"],
    );
    for hourly in ["@hourly", "0 , 1 0 * * * *"] {
        assert_runs(
            &new_york(hourly),
            "2025-11-02T01:30-04:00",
            &["2025-11-02T01:00-05:00"],
        );
    }
}

#[test]
fn dialects_are_named_in_any_case() {
    assert_eq!(" Quartz ".parse(), Ok(Dialect::Quartz));
    assert_mentions(
        &"unix".parse::<Dialect>().unwrap_err().to_string(),
        &["unix", "standard, quartz"],
    );
}

#[test]
fn a_schedule_of_the_exported_crate_is_accepted() {
    let schedule: hostling::cron::cron_crate::Schedule = "0 0 9 * * 2".parse().unwrap();
    let cron = hostling::cron::IntoCron::into_cron(schedule).unwrap();
    assert_eq!(cron.describe(), "At 09:00 on Monday");
}

#[test]
fn the_quartz_dialect_departs_from_quartz_as_the_manual_says() {
    let read = |text| Cron::parse_as(text, Dialect::Quartz).map(|cron| cron.describe());
    assert_eq!(
        read("0 0 0 1 JAN/3 ?").ok(),
        read("0 0 0 1 1,4,7,10 ?").ok()
    );
    assert_eq!(read("0 0 0 ? * MON/2").ok(), read("0 0 0 ? * 2,4,6").ok());
    for refused in ["0 0/0 * * * ?", "0 0 0 1 JANX ?", "0 0 0 1 1 ? 2030 x"] {
        assert!(read(refused).is_err(), "{refused}");
    }
    for taken in [
        "0 0 0 1 JAN/3 ?",
        "0 0 0 ? * MON/2",
        "0 0 0 1,L * ?",
        "0 0 0 ? * MON#1,FRI#2",
        "@daily",
    ] {
        assert!(read(taken).is_ok(), "{taken}");
    }
}
