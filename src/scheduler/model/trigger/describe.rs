//! A trigger's timing in plain words.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;

use super::exclusions::Exclusions;
use super::timing::{CalendarUnit, Pattern, Timing};
use crate::clock::readable::readable;
use crate::cron::zone;

/// Beyond this many, excluded dates are only counted.
const MOST_DATES: usize = 30;

/// Dates and times of day are local, and the zone is named once, at the end.
impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let zone = self.zone().unwrap_or(TimeZone::UTC);
        let local = |time: Timestamp| {
            let time = zone.to_datetime(time);
            format!("{} {}", time.date(), time_of_day(time.time()))
        };
        match &self.pattern {
            Pattern::Cron(cron) => f.write_str(&cron.describe_times())?,
            Pattern::Every(period) => write!(f, "Every {}", readable(*period))?,
            Pattern::FixedDelay(delay) => write!(f, "{} after each run", readable(*delay))?,
            Pattern::Calendar(count, unit) => {
                let unit = match unit {
                    CalendarUnit::Days => "day",
                    CalendarUnit::Weeks => "week",
                    CalendarUnit::Months => "month",
                };
                match count {
                    1 => write!(f, "Every {unit}")?,
                    _ => write!(f, "Every {count} {unit}s")?,
                }
            }
            Pattern::After(Duration::ZERO) => f.write_str("Once, at once")?,
            Pattern::After(delay) => write!(f, "Once, after {}", readable(*delay))?,
            Pattern::At(date) => write!(f, "Once, at {}", local(*date))?,
        }
        if let Some(start) = self.starts_at {
            write!(f, ", from {}", local(start))?;
        }
        if let Some(end) = self.ends_at {
            write!(f, ", until {}", local(end))?;
        }
        let exclusions = self.exclusions.as_deref().map(list).unwrap_or_default();
        if !exclusions.is_empty() {
            write!(f, ", except {}", exclusions.join(", "))?;
        }
        match zone::name(&zone).filter(|_| !self.is_monotonic()) {
            Some(name) => write!(f, " ({name})"),
            None => Ok(()),
        }
    }
}

fn list(exclusions: &Exclusions) -> Vec<String> {
    let weekdays = exclusions.weekdays.iter();
    let weekdays = weekdays.filter_map(|&day| Weekday::from_monday_one_offset(day).ok());
    let windows = (exclusions.windows.iter())
        .map(|&(start, end)| format!("{} to {}", time_of_day(start), time_of_day(end)));
    let dates = exclusions.dates.iter().take(MOST_DATES);
    let more = exclusions.dates.len().saturating_sub(MOST_DATES);
    (weekdays.map(|day| format!("{day:?}s")).chain(windows))
        .chain(dates.map(ToString::to_string))
        .chain((more > 0).then(|| format!("and {more} more")))
        .collect()
}

fn time_of_day(time: Time) -> String {
    match (time.second(), time.subsec_nanosecond()) {
        (0, 0) => time.strftime("%H:%M").to_string(),
        _ => time.to_string(),
    }
}
