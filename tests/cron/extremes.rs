use hostling::cron::Cron;
use jiff::Timestamp;

use crate::support::{assert_mentions, assert_runs, assert_same_runs, at, refusal, utc, zoned};

const ZONES: [&str; 4] = ["UTC", "America/New_York", "Pacific/Kiritimati", "-23:59"];

#[test]
fn schedules_end_with_time_itself() {
    for zone in ZONES {
        for text in [
            "* * * * * *",
            "0-59 0-59 0-23 * * *",
            "0 0 1 1 *",
            "* * 31 12 *",
        ] {
            assert_eq!(zoned(text, zone).next_after(Timestamp::MAX), None);
        }
        assert_eq!(
            zoned("0 0 1 1 *", zone)
                .upcoming(at("9996-06-01T00:00Z"))
                .count(),
            3
        );
        let every_second = zoned("* * * * * *", zone).upcoming(at("9999-12-30T21:59:00Z"));
        assert_eq!(every_second.last(), Some(at("9999-12-30T22:00:00Z")));
    }
}

#[test]
fn schedules_begin_with_time_itself() {
    for zone in ZONES {
        for text in ["* * * * * *", "0 0 1 2 *", "* 0 1 2 *", "0 0 0 1 1 * 9999"] {
            assert!(zoned(text, zone).next_after(Timestamp::MIN).unwrap() > Timestamp::MIN);
        }
    }
}

#[test]
fn a_fraction_of_a_second_before_1970_misses_no_run() {
    let runs = ["1969-12-31T23:59:59Z", "1970-01-01T00:00:00Z"];
    assert_runs(&utc("* * * * * *"), "1969-12-31T23:59:58.5Z", &runs);
}

#[test]
fn a_far_year_is_reached() {
    let cron = zoned("0 */30 9 4 7 * 9999", "America/New_York");
    assert_runs(&cron, "2030-01-01T00:00Z", &["9999-07-04T09:00-04:00"]);
}

#[test]
fn a_schedule_that_can_never_fire_has_no_next_run() {
    for text in [
        "0 0 30 2 *",
        "* * 31 4,6 *",
        "0 0 0 1 1 * 2020",
        "0 0 0 29 2 * 1971/2",
        "0 0 */31 * MON#2",
        // Only the hour that New York skips each spring.
        "* 2 * 3 SUN#2",
    ] {
        let cron = zoned(text, "America/New_York");
        assert_eq!(cron.next_after(at("2030-01-01T00:00Z")), None, "{text}");
    }
}

#[test]
fn a_huge_step_keeps_the_first_value() {
    assert_same_runs(&utc("5/99999999999999999999 * * * *"), &utc("5 * * * *"));
}

#[test]
fn an_expression_may_be_4096_bytes_long_and_no_longer() {
    let longest = "0,".repeat(2043) + "30 * * * *";
    assert_eq!(longest.len(), 4096);
    assert_same_runs(&utc(&longest), &utc("*/30 * * * *"));
    assert_mentions(
        &refusal(&format!("0{longest}")),
        &["longer than 4096 bytes"],
    );
    assert!(refusal(&"1,".repeat(5_000_000)).len() < 200);
}

#[test]
fn a_cron_is_one_pointer_wide() {
    assert_eq!(size_of::<Option<Cron>>(), size_of::<usize>());
}
