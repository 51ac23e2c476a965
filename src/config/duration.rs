//! Durations as people write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer};

/// Reads a duration such as `500ms`, `1h 30m`, `1.5 hours`, `2w`, `00:00:30` or `PT30S`.
///
/// A day is 24 hours and a week is seven days.
///
/// ```
/// use hostling::config::parse_duration;
///
/// assert_eq!(parse_duration("1h 30m").unwrap().as_secs(), 5400);
/// assert!(parse_duration("30").is_err());
/// ```
///
/// # Errors
///
/// Refuses a number with no unit, a negative duration, months and years (their length varies), and
/// spellings with two readings, such as `1M` and `1,500ms`.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    if !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit() || b == b'.') {
        return Err(DurationError(Reason::NoUnit));
    }
    refuse_two_readings(text).map_err(DurationError)?;
    let span: Span = normalize(text)
        .parse()
        .map_err(|_| DurationError(Reason::Unreadable))?;
    if span.is_negative() {
        return Err(DurationError(Reason::Negative));
    }
    if span.get_years() != 0 || span.get_months() != 0 {
        return Err(DurationError(Reason::VaryingLength));
    }
    span.to_duration(SpanRelativeTo::days_are_24_hours())
        .map(|signed| signed.unsigned_abs())
        .map_err(|_| DurationError(Reason::Unreadable))
}

fn refuse_two_readings(text: &str) -> Result<(), Reason> {
    let is_iso = text.starts_with(['P', 'p']);
    let mut units = text.split(|c: char| !c.is_alphabetic());
    // In `1H 30M` the neighbour settles it.
    let is_alone = units.clone().filter(|unit| !unit.is_empty()).count() == 1;
    if !is_iso && is_alone && units.any(|unit| unit == "M") {
        return Err(Reason::MinutesOrMonths);
    }
    let groups_thousands = text.match_indices(',').any(|(at, _)| {
        let digits_after = text[at + 1..].bytes().take_while(u8::is_ascii_digit);
        text[..at].ends_with(|c: char| c.is_ascii_digit()) && digits_after.count() == 3
    });
    if groups_thousands {
        return Err(Reason::Comma);
    }
    Ok(())
}

/// Rewrites into jiff's grammar: lower case, plain spaces, no "and", and .NET's `1.02:03:04` as
/// `1d 02:03:04`.
fn normalize(text: &str) -> String {
    let lower = text.to_lowercase();
    let words: Vec<_> = lower.split_whitespace().filter(|w| *w != "and").collect();
    let text = words.join(" ");
    match text.split_once('.') {
        Some((days, clock)) if clock.contains(':') && days.bytes().all(|b| b.is_ascii_digit()) => {
            format!("{days}d {clock}")
        }
        _ => text,
    }
}

/// Why some text is not a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct DurationError(Reason);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Reason {
    #[error("a duration needs a unit, as in \"30s\", \"500ms\" or \"5m\"")]
    NoUnit,
    #[error("a duration cannot be negative")]
    Negative,
    #[error("months and years vary in length; give the duration in days, as in \"30d\"")]
    VaryingLength,
    #[error("`M` could be minutes or months; write `m` for minutes, or give the duration in days")]
    MinutesOrMonths,
    #[error("the comma could mark thousands or decimals; leave it out, or use a point")]
    Comma,
    #[error(
        "expected a duration such as \"500ms\", \"1h 30m\", \"1d\" or \"00:00:30\": larger units \
         first, whole days and weeks, and under 10,000 years"
    )]
    Unreadable,
}

/// A duration setting that must be longer than zero, such as an interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NonZeroDuration(Duration);

impl NonZeroDuration {
    /// `None` if `duration` is zero.
    pub const fn new(duration: Duration) -> Option<Self> {
        if duration.is_zero() {
            None
        } else {
            Some(Self(duration))
        }
    }

    /// The duration.
    pub const fn get(self) -> Duration {
        self.0
    }
}

impl<'de> Deserialize<'de> for NonZeroDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(Duration::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("must be longer than zero"))
    }
}
