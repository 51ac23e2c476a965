//! Dates and times as people write them.

use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::Deserialize;

const DATE_FORMATS: [&str; 9] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d %b %Y", "%d-%b-%Y", "%B %d %Y", "%b %d %Y",
    "%Y %b %d",
];
const TIME_FORMATS: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%I %p"];

/// An instant, or a local time that is still to be placed in a zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Moment {
    Instant(Timestamp),
    Local(DateTime),
}

impl Moment {
    /// A time that a clock change skips moves later by the gap; a repeated one is the first.
    pub fn in_zone(self, zone: &TimeZone) -> Result<Timestamp, String> {
        match self {
            Self::Instant(instant) => Ok(instant),
            Self::Local(local) => zone
                .to_timestamp(local)
                .map_err(|_| "the date is too far away; the last is 9999-12-30".to_owned()),
        }
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = tidy(text);
        if text.ends_with(']') {
            let zoned = text
                .parse::<ZonedDateTime>()
                .map_err(|error| error.to_string())?;
            return Ok(Self::Instant(zoned.timestamp()));
        }
        if let Ok(instant) = text.parse() {
            return Ok(Self::Instant(instant));
        }
        let utc = text.strip_suffix(" UTC").or(text.strip_suffix(" GMT"));
        match (utc.and_then(local), local(&text)) {
            (Some(utc), _) => Self::Local(utc).in_zone(&TimeZone::UTC).map(Self::Instant),
            (None, Some(local)) => Ok(Self::Local(local)),
            (None, None) => with_offset(&text)
                .map(Self::Instant)
                .ok_or_else(|| refusal(&text, "2030-01-31T09:00")),
        }
    }
}

impl TryFrom<String> for Moment {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A date with no time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Day(pub Date);

impl TryFrom<String> for Day {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = tidy(&text);
        let day = date(&text).map(Self);
        day.ok_or_else(|| refusal(&text, "2030-01-31"))
    }
}

/// The same hours of every day, from the first time until the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct DailyWindow(pub Time, pub Time);

impl TryFrom<String> for DailyWindow {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let window = |(start, end)| Some(Self(time(&tidy(start))?, time(&tidy(end))?));
        let window = text.split_once(['-', '–']).and_then(window);
        window.ok_or("expected two times of day, such as \"22:00-06:00\"")
    }
}

/// Single plain spaces, and no comma before one.
fn tidy(text: &str) -> String {
    let words = text.split_whitespace().map(|w| w.trim_end_matches(','));
    words.collect::<Vec<_>>().join(" ")
}

fn date(text: &str) -> Option<Date> {
    let with_year_last = || match year_last_readings(text)[..] {
        [only] => Some(only),
        _ => None,
    };
    let mut readings = DATE_FORMATS.iter();
    (readings.find_map(|format| date_as(format, text))).or_else(with_year_last)
}

fn date_as(format: &str, text: &str) -> Option<Date> {
    // `%Y` takes any number of digits, and would read 01/02/30 as a day in the year 1.
    (Date::strptime(format, text).ok()).filter(|date| date.year() >= 1000)
}

/// The distinct days that `31.01.2030` or `1/2/2030` can mean.
fn year_last_readings(text: &str) -> Vec<Date> {
    let text = text.replace(['.', '-'], "/");
    let readings = ["%d/%m/%Y", "%m/%d/%Y"].map(|format| date_as(format, &text));
    let mut readings = Vec::from_iter(readings.into_iter().flatten());
    readings.dedup();
    readings
}

fn time(text: &str) -> Option<Time> {
    let mut readings = TIME_FORMATS.iter().map(|f| Time::strptime(f, text));
    readings.find_map(Result::ok)
}

fn local(text: &str) -> Option<DateTime> {
    let split_at = |(at, _)| Some(date(&text[..at])?.to_datetime(time(&text[at + 1..])?));
    let with_time = || {
        text.match_indices([' ', 'T', 't'])
            .take(8)
            .find_map(split_at)
    };
    date(text).map(DateTime::from).or_else(with_time)
}

/// A local time followed by a spaced offset, as `date -R` and `git log` print it.
fn with_offset(text: &str) -> Option<Timestamp> {
    let (before, offset) = text.rsplit_once(' ')?;
    let is_weekday = |word: &str| word.chars().all(char::is_alphabetic);
    let undated = before.split_once(' ').filter(|(word, _)| is_weekday(word));
    let local = local(before).or_else(|| local(undated?.1))?;
    let offset = Some(offset).filter(|offset| offset.starts_with(['+', '-']))?;
    format!("{local}{offset}").parse().ok()
}

fn refusal(text: &str, example: &str) -> String {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let day = text.split([' ', 'T', 't']).next().unwrap_or_default();
    let has_year_last = matches!(digits, 1 | 2) && text[digits..].starts_with(['/', '.', '-']);
    let has_short_year = day.rsplit(['/', '.', '-']).next().map(str::len) < Some(4);
    if year_last_readings(day).len() > 1 || (has_year_last && has_short_year) {
        format!("day and month could be either way round; put the year first, as in {example}")
    } else {
        format!("expected a date that exists, written like {example}")
    }
}
