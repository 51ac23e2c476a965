use hostling::cron::Cron;

use crate::support::zoned;

#[track_caller]
fn assert_described(cases: &[(&str, &str)]) {
    for (expression, english) in cases {
        assert_eq!(
            Cron::parse(expression).unwrap().describe(),
            *english,
            "{expression}"
        );
    }
}

#[test]
fn times_read_in_english() {
    assert_described(&[
        ("* * * * * *", "Every second"),
        ("*/15 * * * * *", "Every 15 seconds"),
        ("* * * * *", "Every minute"),
        ("0,30 * * * *", "Every 30 minutes"),
        ("@hourly", "Every hour"),
        ("0 */2 * * *", "Every 2 hours"),
        ("@daily", "At 00:00 every day"),
        ("30 9,17 * * *", "At 09:30 and 17:30 every day"),
        ("5 4 3 * * *", "At 03:04:05 every day"),
        ("15 * * * *", "At minute 15 of every hour"),
        ("45 * * * * *", "At second 45 of every minute"),
        ("10 */5 * * * *", "At second 10 of every 5th minute"),
        ("*/30 9-17 * * *", "Every 30 minutes from 09:00 to 17:30"),
        ("* 9,17 * * *", "Every minute of hours 9 and 17"),
        ("0 9-17 * * *", "At minute 0 of hours 9 to 17"),
        ("* 5 * * * *", "Every second of minute 5 of every hour"),
        (
            "1-5,20 */3 * * *",
            "At minutes 1 to 5 and 20 of every 3rd hour",
        ),
    ]);
}

#[test]
fn an_uneven_step_is_not_called_even() {
    assert_described(&[
        (
            "*/7 * * * *",
            "At minutes 0 to 56 in steps of 7 of every hour",
        ),
        ("*/45 * * * *", "At minutes 0 and 45 of every hour"),
        ("*/90 * * * *", "Every hour"),
        (
            "0 */5 * * *",
            "At 00:00, 05:00, 10:00, 15:00 and 20:00 every day",
        ),
    ]);
}

#[test]
fn dates_read_in_english() {
    assert_described(&[
        ("0 9 * * MON-FRI", "At 09:00 on Monday to Friday"),
        ("0 9 * * 0,6", "At 09:00 on Saturday and Sunday"),
        ("0 9 * * 0-4", "At 09:00 on Sunday to Thursday"),
        (
            "0 9 1,15,L * *",
            "At 09:00 on days 1 and 15 and the last day of the month",
        ),
        ("0 9 L-2 * *", "At 09:00 on the 3rd last day of the month"),
        ("0 9 LW * *", "At 09:00 on the last weekday of the month"),
        (
            "0 9 15W * *",
            "At 09:00 on the weekday nearest day 15 of the month",
        ),
        (
            "0 9 * * 1#2,5L",
            "At 09:00 on the 2nd Monday and the last Friday of the month",
        ),
        (
            "0 9 1 */3 *",
            "At 09:00 on day 1 of the month in January, April, July and October",
        ),
        (
            "0 0 9 * 6-8 * 2030-2035",
            "At 09:00 every day in June to August in 2030 to 2035",
        ),
    ]);
}

#[test]
fn either_day_field_reads_differently_from_both() {
    assert_described(&[
        (
            "0 9 13 * FRI",
            "At 09:00 on day 13 of the month or on Friday",
        ),
        (
            "0 9 */20 * 5,6",
            "At 09:00 on days 1 and 21 of the month if it is Friday or Saturday",
        ),
        ("0 9 1-31 * FRI", "At 09:00 every day"),
    ]);
}

#[test]
fn a_given_zone_is_named() {
    assert_eq!(
        zoned("@hourly", "asia/tokyo").describe(),
        "Every hour (Asia/Tokyo)"
    );
    assert_eq!(zoned("@hourly", "+0530").describe(), "Every hour (+05:30)");
}
