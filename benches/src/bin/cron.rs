//! Finding the next run, and reading an expression, beside the cron and croner crates.

use std::str::FromStr;

use chrono::DateTime;
use hostling::cron::{Cron, parse_zone};
use hostling::jiff::Timestamp;
use hostling_benches::{Bench, Row, nanos_per_call};

/// Five dense and five sparse, which all three crates read alike.
const EXPRESSIONS: [&str; 10] = [
    "* * * * * *",
    "*/5 * * * * *",
    "0 */10 * * * *",
    "0 0 * * * *",
    "0 */30 9-17 * * MON-FRI",
    "0 30 4 * * *",
    "0 0 9 * * SUN",
    "0 15 10 1,15 * *",
    "0 0 0 1 1 *",
    "0 0 12 29 2 *",
];
const CALLS: usize = 1_000_000;
/// Shares no factor with the number of expressions, so each meets every start.
const STARTS: usize = 1009;

fn main() {
    let bench = Bench::from_args();
    bench
        .row(Row::lower("next-utc", "ns"))
        .ours(|| ours("UTC"))
        .peer("cron", || cron_crate(chrono::Utc))
        .peer("croner", || croner(chrono::Utc))
        .run();
    bench
        .row(Row::lower("next-zoned", "ns"))
        .ours(|| ours("America/New_York"))
        .peer("cron", || cron_crate(chrono_tz::America::New_York))
        .peer("croner", || croner(chrono_tz::America::New_York))
        .run();
    bench
        .row(Row::lower("parse", "ns"))
        .ours(parse::<Cron>)
        .peer("cron", parse::<cron::Schedule>)
        .peer("croner", parse::<croner::Cron>)
        .run();
}

/// Unix times spread over 2026 and 2027, at all times of day.
fn starts() -> impl Iterator<Item = i64> {
    (0..STARTS as i64).map(|index| 1_767_225_600 + index * 62_507)
}

fn chrono_starts<Z: chrono::TimeZone>(zone: &Z) -> Vec<DateTime<Z>> {
    starts()
        .map(|second| zone.timestamp_opt(second, 0).unwrap())
        .collect()
}

fn time_next<S, T>(schedules: [S; 10], starts: &[T], next: impl Fn(&S, &T) -> Option<T>) -> f64 {
    nanos_per_call(CALLS, |call| {
        next(&schedules[call % schedules.len()], &starts[call % STARTS]).expect("a next run")
    })
}

fn ours(zone: &str) -> f64 {
    let zone = parse_zone(zone).unwrap();
    let schedules = EXPRESSIONS.map(|text| Cron::parse(text).unwrap().timezone(zone.clone()));
    let starts: Vec<_> = starts()
        .map(|second| Timestamp::from_second(second).unwrap())
        .collect();
    time_next(schedules, &starts, |cron, &start| cron.next_after(start))
}

fn cron_crate(zone: impl chrono::TimeZone) -> f64 {
    let schedules = EXPRESSIONS.map(|text| cron::Schedule::from_str(text).unwrap());
    time_next(schedules, &chrono_starts(&zone), |schedule, start| {
        schedule.after(start).next()
    })
}

fn croner(zone: impl chrono::TimeZone) -> f64 {
    let schedules = EXPRESSIONS.map(|text| croner::Cron::from_str(text).unwrap());
    time_next(schedules, &chrono_starts(&zone), |cron, start| {
        cron.find_next_occurrence(start, false).ok()
    })
}

fn parse<T: FromStr>() -> f64 {
    nanos_per_call(CALLS / 10, |call| {
        T::from_str(EXPRESSIONS[call % EXPRESSIONS.len()])
            .ok()
            .expect("a valid expression")
    })
}
