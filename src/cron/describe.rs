//! A pattern in English.
//!
//! The words come from what the pattern matches and not from how it was written, so `*/7` is never
//! called "every 7 minutes", which it is not at the top of the hour.

use super::days::{Counted, Days, MonthDays, Weekdays};
use super::field::{MONTH_NAMES, WEEKDAY_NAMES};
use super::pattern::Pattern;
use super::set::Set;

/// Up to this many times of day are spelt out.
const MOST_CLOCK_TIMES: u32 = 6;
const ONLY_ZERO: Set = Set::range(0, 0);

pub(super) fn describe(pattern: &Pattern) -> String {
    let clock_times = clock_times(pattern);
    let days =
        days(&pattern.days).or_else(|| clock_times.is_some().then(|| "every day".to_owned()));
    let times = clock_times.unwrap_or_else(|| rhythm(pattern));
    let months = (pattern.months.len() < 12).then(|| {
        let name = |month| MONTH_NAMES[month as usize - 1].to_owned();
        format!("in {}", join(runs(pattern.months.iter(), name), "and"))
    });
    let years = pattern
        .years
        .as_ref()
        .map(|years| format!("in {}", numbers(years.iter().map(|&year| year as u32))));

    let parts: Vec<_> = [Some(times), days, months, years]
        .into_iter()
        .flatten()
        .collect();
    let mut sentence = parts.join(" ");
    sentence[..1].make_ascii_uppercase();
    sentence
}

/// "at 09:00 and 17:00", if there are few enough.
fn clock_times(pattern: &Pattern) -> Option<String> {
    let Pattern {
        seconds,
        minutes,
        hours,
        ..
    } = *pattern;
    if seconds.len() * minutes.len() * hours.len() > MOST_CLOCK_TIMES {
        return None;
    }
    let mut times = Vec::new();
    for hour in hours.iter() {
        for minute in minutes.iter() {
            times.extend(seconds.iter().map(|second| match seconds {
                ONLY_ZERO => format!("{hour:02}:{minute:02}"),
                _ => format!("{hour:02}:{minute:02}:{second:02}"),
            }));
        }
    }
    Some(format!("at {}", join(times, "and")))
}

/// "every 5 minutes from 09:00 to 17:55", or "at minute 15 of every hour".
fn rhythm(pattern: &Pattern) -> String {
    let Pattern {
        seconds,
        minutes,
        hours,
        ..
    } = *pattern;
    // A fixed schedule leaves out a repeated hour, so its hours are listed and not called "every".
    let period = |values, size| period(values, size).filter(|_| size != 24 || pattern.wildcard);
    let mut units = vec![
        ("second", seconds, 60),
        ("minute", minutes, 60),
        ("hour", hours, 24),
    ];
    // Leading zeros go without saying, unless that leaves bare hour numbers.
    if seconds == ONLY_ZERO {
        let on_the_hour = minutes == ONLY_ZERO && period(hours, 24).is_some();
        units.drain(..1 + usize::from(on_the_hour));
    }

    let mut phrases: Vec<String> = Vec::new();
    let mut recurs = false;
    for (unit, values, size) in units {
        let leads = phrases.is_empty();
        let period = period(values, size);
        phrases.push(match period {
            Some(1) if recurs => continue,
            Some(1) if leads => format!("every {unit}"),
            Some(period) if leads => format!("every {period} {unit}s"),
            Some(1) => format!("of every {unit}"),
            Some(period) => format!("of every {} {unit}", ordinal(period)),
            None if unit == "hour" && recurs && is_one_run(values) => {
                let (first, last) = (values.first(), values.first() + values.len() - 1);
                let last_minute = minutes.iter().last().unwrap_or_default();
                format!("from {first:02}:00 to {last:02}:{last_minute:02}")
            }
            None => format!(
                "{} {}",
                if leads { "at" } else { "of" },
                counted(unit, values)
            ),
        });
        recurs = period.is_some();
    }
    phrases.join(" ")
}

/// The spacing of `values`, if they start at 0 and keep it all the way round a cycle of `size`.
fn period(values: Set, size: u32) -> Option<u32> {
    let step = values.first_from(1)?;
    (size.is_multiple_of(step) && values == (0..size).step_by(step as usize).collect())
        .then_some(step)
}

fn is_one_run(values: Set) -> bool {
    values == Set::range(values.first(), values.first() + values.len() - 1)
}

fn days(days: &Days) -> Option<String> {
    if days.is_all() {
        return None;
    }
    let (of_month, of_week) = (&days.of_month, &days.of_week);
    Some(if days.either {
        format!(
            "on {} or on {}",
            month_days(of_month),
            weekdays(of_week, "and")
        )
    } else if of_week.is_all() {
        format!("on {}", month_days(of_month))
    } else if of_month.is_all() {
        format!("on {}", weekdays(of_week, "and"))
    } else {
        format!(
            "on {} if it is {}",
            month_days(of_month),
            weekdays(of_week, "or")
        )
    })
}

fn month_days(days: &MonthDays) -> String {
    let before_end = |back| match back {
        0 => "the last day".to_owned(),
        back => format!("the {} last day", ordinal(back + 1)),
    };
    let Counted {
        from_start,
        from_end,
    } = days.exact;
    let mut items = Vec::new();
    items.extend((!from_start.is_empty()).then(|| counted("day", from_start)));
    items.extend(from_end.iter().map(before_end));

    let Counted {
        from_start,
        from_end,
    } = days.nearest;
    items.extend(
        from_start
            .iter()
            .map(|day| format!("the weekday nearest day {day}")),
    );
    items.extend(from_end.iter().map(|back| match back {
        0 => "the last weekday".to_owned(),
        back => format!("the weekday nearest {}", before_end(back)),
    }));
    format!("{} of the month", join(items, "and"))
}

fn weekdays(days: &Weekdays, conjunction: &str) -> String {
    let name = |day| WEEKDAY_NAMES[day as usize % 7].to_owned();
    // Sunday goes last unless it begins a run, which keeps a weekend in order.
    let sunday_last = !days.every.contains(1) || days.every.contains(6);
    let week = if sunday_last { 1..8 } else { 0..7 };
    let mut items = runs(week.filter(|day| days.every.contains(day % 7)), name);

    let plain = items.len();
    items.extend(
        days.nth()
            .map(|(day, k)| format!("the {} {}", ordinal(k), name(day))),
    );
    items.extend(
        days.last
            .iter()
            .map(|day| format!("the last {}", name(day))),
    );
    let scope = if items.len() > plain {
        " of the month"
    } else {
        ""
    };
    join(items, conjunction) + scope
}

/// "minute 5", or "minutes 5 and 20 to 30".
fn counted(unit: &str, values: Set) -> String {
    format!(
        "{unit}{} {}",
        if values.len() == 1 { "" } else { "s" },
        numbers(values.iter())
    )
}

fn numbers(values: impl Iterator<Item = u32>) -> String {
    let values: Vec<u32> = values.collect();
    if let [first, second, _, _, .., last] = values[..]
        && second - first > 1
        && values
            .windows(2)
            .all(|pair| pair[1] - pair[0] == second - first)
    {
        return format!("{first} to {last} in steps of {}", second - first);
    }
    join(runs(values.into_iter(), |value| value.to_string()), "and")
}

/// Names ascending values, with three or more in a row as "a to b".
fn runs(values: impl Iterator<Item = u32>, name: impl Fn(u32) -> String) -> Vec<String> {
    let values: Vec<u32> = values.collect();
    let runs = values
        .chunk_by(|a, b| a + 1 == *b)
        .flat_map(|run| match *run {
            [first, _, .., last] => vec![format!("{} to {}", name(first), name(last))],
            _ => run.iter().copied().map(&name).collect(),
        });
    runs.collect()
}

fn join(items: Vec<String>, conjunction: &str) -> String {
    match items.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} {conjunction} {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

fn ordinal(number: u32) -> String {
    let suffix = match (number % 10, number / 10) {
        (_, 1) | (0 | 4.., _) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
    };
    format!("{number}{suffix}")
}
