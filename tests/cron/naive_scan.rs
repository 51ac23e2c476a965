//! The search, held against scans that try every minute or every day and share no code with it.

use std::ops::RangeInclusive;

use fastrand::Rng;
use hostling::cron::Cron;
use jiff::civil::{Date, DateTime, date};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

use crate::support::{at, utc, zoned};

const MINUTE: SignedDuration = SignedDuration::from_mins(1);

/// A field's text, and what it is meant to match.
struct Field<T> {
    text: String,
    matches: Box<dyn Fn(T) -> bool>,
}

fn field<T>(text: impl Into<String>, matches: impl Fn(T) -> bool + 'static) -> Field<T> {
    Field {
        text: text.into(),
        matches: Box::new(matches),
    }
}

/// A random field over `range` that leans towards `near`.
fn numbers(rng: &mut Rng, range: RangeInclusive<i8>, near: i8) -> Field<i8> {
    let (min, max) = (*range.start(), *range.end());
    let a = (near + rng.i8(-1..=1)).clamp(min, max);
    let (b, step) = (rng.i8(range), rng.i8(1..=max / 2));
    let (low, high) = (a.min(b), a.max(b));
    match rng.u8(..6) {
        0 => field("*", |_| true),
        1 => field(format!("*/{step}"), move |n| (n - min) % step == 0),
        2 => field(format!("{a}"), move |n| n == a),
        3 => field(format!("{a},{b}"), move |n| n == a || n == b),
        4 => field(format!("{a}-{b}"), move |n| {
            if a <= b {
                a <= n && n <= b
            } else {
                n >= a || n <= b
            }
        }),
        _ => field(format!("{low}-{high}/{step}"), move |n| {
            low <= n && n <= high && (n - low) % step == 0
        }),
    }
}

fn weekday(date: Date) -> i8 {
    date.weekday().to_sunday_zero_offset()
}

fn is_working_day_nearest(date: Date, target: i8) -> bool {
    let month = date
        .first_of_month()
        .series(1.day())
        .take(date.days_in_month() as usize);
    let working = month.filter(|&day| (1..=5).contains(&weekday(day)));
    (1..=date.days_in_month()).contains(&target)
        && (date.day() - target).abs() <= 2
        && working.min_by_key(|day| (day.day() - target).abs()) == Some(date)
}

fn month_days(rng: &mut Rng) -> Field<Date> {
    let (n, back) = (rng.i8(1..=31), rng.i8(0..=30));
    match rng.u8(..7) {
        0 => field(format!("L-{back}"), move |d: Date| {
            d.day() == d.days_in_month() - back
        }),
        1 => field(format!("{n}W"), move |d| is_working_day_nearest(d, n)),
        2 => field(format!("L-{back}W"), move |d| {
            is_working_day_nearest(d, d.days_in_month() - back)
        }),
        3 => field("*", |_| true),
        _ => {
            let Field { text, matches } = numbers(rng, 1..=31, n);
            field(text, move |d: Date| matches(d.day()))
        }
    }
}

fn weekdays(rng: &mut Rng) -> Field<Date> {
    let (day, k) = (rng.i8(0..=7), rng.i8(1..=5));
    match rng.u8(..5) {
        0 => field(format!("{day}L"), move |d| {
            weekday(d) == day % 7 && d.day() + 7 > d.days_in_month()
        }),
        1 => field(format!("{day}#{k}"), move |d| {
            weekday(d) == day % 7 && (d.day() + 6) / 7 == k
        }),
        2 => field("*", |_| true),
        _ => {
            let Field { text, matches } = numbers(rng, 0..=6, day);
            field(text, move |d| matches(weekday(d)))
        }
    }
}

#[test]
fn dates_agree_with_a_scan_of_every_day() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..500 {
        let (day, month, weekday) = (
            month_days(&mut rng),
            numbers(&mut rng, 1..=12, 2),
            weekdays(&mut rng),
        );
        let both = day.text.starts_with('*') || weekday.text.starts_with('*');
        let matches = |d: &Date| {
            let (by_day, by_weekday) = ((day.matches)(*d), (weekday.matches)(*d));
            (month.matches)(d.month())
                && if both {
                    by_day && by_weekday
                } else {
                    by_day || by_weekday
                }
        };
        let start = date(rng.i16(2090..2105), rng.i8(1..=12), rng.i8(1..=28));
        let end = start + 3.years();
        let expected: Vec<Date> = start
            .series(1.day())
            .take_while(|&d| d < end)
            .filter(matches)
            .collect();

        let cron = utc(&format!(
            "0 12 {} {} {}",
            day.text, month.text, weekday.text
        ));
        let runs = cron.upcoming(TimeZone::UTC.to_timestamp(start.into()).unwrap());
        let dates = runs
            .map(|run| TimeZone::UTC.to_datetime(run).date())
            .take_while(|&d| d < end);
        assert_eq!(dates.collect::<Vec<_>>(), expected, "{cron} from {start}");
    }
}

/// Watches the clock minute by minute, as a cron daemon does.
fn scan(
    zone: &TimeZone,
    window: RangeInclusive<Timestamp>,
    wildcard: bool,
    matches: impl Fn(DateTime) -> bool,
) -> Vec<Timestamp> {
    let mut latest_shown = zone.to_datetime(*window.start());
    let minutes = window
        .start()
        .series(1.minute())
        .skip(1)
        .take_while(|now| window.contains(now));
    let runs = minutes.filter(|&now| {
        let shown = zone.to_datetime(now);
        let mut newly_passed_a_match = false;
        while latest_shown < shown {
            latest_shown += MINUTE;
            newly_passed_a_match |= matches(latest_shown);
        }
        if wildcard {
            matches(shown)
        } else {
            newly_passed_a_match
        }
    });
    runs.collect()
}

/// Zones, each with a date before changes of an unusual size, hour or direction.
const CHANGES: [(&str, &str); 10] = [
    ("America/New_York", "2024-01-01T00:00Z"),
    ("Europe/Dublin", "2060-01-01T00:00Z"),
    ("Australia/Lord_Howe", "2024-01-01T00:00Z"),
    ("America/Havana", "2024-01-01T00:00Z"),
    ("America/Sao_Paulo", "2017-01-01T00:00Z"),
    ("Antarctica/Troll", "2024-01-01T00:00Z"),
    ("Africa/Casablanca", "2024-01-01T00:00Z"),
    ("Asia/Kathmandu", "1985-01-01T00:00Z"),
    ("Pacific/Apia", "2011-12-01T00:00Z"),
    ("Pacific/Kwajalein", "1969-01-01T00:00Z"),
];

#[test]
fn runs_agree_with_a_scan_of_every_minute_across_clock_changes() {
    let mut rng = Rng::with_seed(4);
    for (name, since) in CHANGES {
        let zone = TimeZone::get(name).unwrap();
        let changes: Vec<_> = zone
            .following(at(since))
            .take(2)
            .map(|c| c.timestamp())
            .collect();
        assert!(!changes.is_empty(), "{name} has no clock change");
        for change in changes.repeat(30) {
            // Some databases add a change of nothing at the last 32-bit second.
            let change = change.round(jiff::Unit::Minute).unwrap();
            let near = zone.to_datetime(change - MINUTE * rng.i32(0..=1));
            let minute = numbers(&mut rng, 0..=59, near.minute());
            let hour = numbers(&mut rng, 0..=23, near.hour());
            let day = numbers(&mut rng, 1..=31, near.day());
            let wildcard = minute.text.starts_with('*') || hour.text.starts_with('*');
            let matches = |t: DateTime| {
                (minute.matches)(t.minute()) && (hour.matches)(t.hour()) && (day.matches)(t.day())
            };
            let window = change - 60.hours()..=change + 30.hours();
            let expected = scan(&zone, window.clone(), wildcard, matches);

            let cron = zoned(
                &format!("{} {} {} * *", minute.text, hour.text, day.text),
                name,
            );
            let near_the_change =
                (0..20).map(|_| change + rng.i64(-7_200_000..7_200_000).milliseconds());
            let starts = near_the_change.chain([*window.start(), change - 1.second(), change]);
            for after in starts.chain(expected.iter().copied()) {
                assert_next(&cron, after, &expected, &window);
            }
        }
    }
}

fn assert_next(
    cron: &Cron,
    after: Timestamp,
    runs: &[Timestamp],
    window: &RangeInclusive<Timestamp>,
) {
    let expected = runs.get(runs.partition_point(|&run| run <= after)).copied();
    let found = cron.next_after(after).filter(|run| run <= window.end());
    assert_eq!(found, expected, "{cron:?} after {after}");
}
