//! Expressions as the `cron` crate reads them.

use cron::{Schedule, TimeUnitSpec};

use super::days::{Days, MonthDays, Weekdays};
use super::pattern::Pattern;

/// Has the `cron` crate read `text`, and packs the sets that it finds.
pub(super) fn read(text: &str) -> Result<Pattern, String> {
    // The crate's message draws the expression and a caret above the reason, if it gives one.
    let schedule: Schedule = text.parse().map_err(|error: cron::error::Error| {
        let reason = error.to_string().lines().skip(2).collect::<String>();
        format!("the cron crate refuses it. {}", reason.escape_debug())
            .trim_end()
            .to_owned()
    })?;

    let mut of_month = MonthDays::default();
    of_month.exact.from_start = schedule.days_of_month().iter().collect();
    let mut of_week = Weekdays::default();
    of_week.every = schedule.days_of_week().iter().map(|day| day - 1).collect();
    let years = schedule.years();
    Ok(Pattern {
        seconds: schedule.seconds().iter().collect(),
        minutes: schedule.minutes().iter().collect(),
        hours: schedule.hours().iter().collect(),
        days: Days {
            of_month,
            of_week,
            either: false,
        },
        months: schedule.months().iter().collect(),
        years: (!years.is_all()).then(|| years.iter().map(|year| year as i16).collect()),
        wildcard: is_wildcard(text),
    })
}

fn is_wildcard(text: &str) -> bool {
    // The crate allows spaces around these, inside a field.
    let compact = [",", "-", "/"].iter().fold(text.to_owned(), |text, mark| {
        text.split(mark)
            .map(str::trim)
            .collect::<Vec<_>>()
            .join(mark)
    });
    text == "@hourly"
        || compact
            .split(' ')
            .skip(1)
            .take(2)
            .any(|field| field.starts_with('*'))
}
