//! Which instants a trigger ticks at.
//!
//! Every tick is a whole number of microseconds, so that it comes back from a database unchanged.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};
use serde::{Deserialize, Serialize};

use super::exclusions::Exclusions;
use crate::cron::expression::Cron;
use crate::cron::zone::system_zone;

const DAY: Duration = Duration::from_hours(24);
const MIN_PERIOD: Duration = Duration::from_millis(1);
/// The search for a tick gives up after this many excluded stretches in a row: over 50 years' worth
/// of days.
const MAX_BLOCKS: usize = 20_000;
pub(crate) const MICROSECOND: SignedDuration = SignedDuration::from_micros(1);

/// What a calendar interval counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CalendarUnit {
    /// Days, at the same local time of day.
    Days,
    /// Seven such days.
    Weeks,
    /// Months, on the same day of the month, or the last day of a shorter month.
    Months,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Pattern {
    Cron(Cron),
    Every(Duration),
    FixedDelay(Duration),
    Calendar(u32, CalendarUnit),
    After(Duration),
    At(Timestamp),
}

/// A pattern and its bounds. Stores keep it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Timing {
    pub(crate) pattern: Pattern,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) zone: Option<Zone>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) initial_delay: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) starts_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) ends_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) exclusions: Option<Box<Exclusions>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Zone(#[serde(with = "crate::cron::zone")] pub(super) TimeZone);

/// The position of an armed trigger (one whose first tick has been computed) in its schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cursor {
    /// What intervals count from. It never changes.
    pub(crate) anchor: Timestamp,
    pub(crate) next: Timestamp,
}

impl Timing {
    pub(super) fn new(pattern: Pattern) -> Self {
        Self {
            pattern,
            zone: None,
            initial_delay: None,
            starts_at: None,
            ends_at: None,
            exclusions: None,
        }
    }

    pub(crate) fn is_one_shot(&self) -> bool {
        matches!(self.pattern, Pattern::After(_) | Pattern::At(_))
    }

    /// Whether each tick is counted from the end of the run before it.
    pub(crate) fn waits_for_run(&self) -> bool {
        matches!(self.pattern, Pattern::FixedDelay(_))
    }

    /// Whether it mentions no date, and so can ignore changes of the wall clock.
    pub(crate) fn is_monotonic(&self) -> bool {
        use Pattern::{After, Every, FixedDelay};
        matches!(self.pattern, Every(_) | FixedDelay(_) | After(_))
            && self.starts_at.is_none()
            && self.ends_at.is_none()
            && self.exclusions.is_none()
    }

    /// Whether its ticks are instants that a zone's rules pick out.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn follows_local_time(&self) -> bool {
        match self.pattern {
            Pattern::Cron(_) | Pattern::Calendar(..) => true,
            Pattern::Every(_) => self.exclusions.is_some(),
            _ => false,
        }
    }

    /// Whether it needs a zone and names none.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn follows_system_zone(&self) -> bool {
        self.zone.is_none()
            && match &self.pattern {
                Pattern::Cron(cron) => cron.given_zone().is_none(),
                Pattern::Calendar(..) => true,
                _ => self.exclusions.is_some(),
            }
    }

    pub(crate) fn set_zone(&mut self, zone: TimeZone) {
        match &mut self.pattern {
            Pattern::Cron(cron) => *cron = cron.clone().timezone(zone),
            _ => self.zone = Some(Zone(zone)),
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        match &self.pattern {
            Pattern::Every(period) | Pattern::FixedDelay(period) if *period < MIN_PERIOD => {
                return Err(format!(
                    "the interval is {period:?}; it must be at least 1ms"
                ));
            }
            Pattern::Every(period) if self.expects_local_time(*period) => {
                let problem = "an interval counts exact time, so despite its time zone it would \
                               move by an hour at a clock change; use a calendar interval or a \
                               cron expression, or leave out the zone";
                return Err(problem.into());
            }
            Pattern::Calendar(0, _) => return Err("the calendar interval is zero".into()),
            _ => {}
        }
        if let Some(exclusions) = &self.exclusions
            && let Some((start, _)) = exclusions.windows.iter().find(|(start, end)| start == end)
        {
            return Err(format!("the excluded window starts and ends at {start}"));
        }
        match &self.pattern {
            Pattern::Cron(_) | Pattern::Calendar(..) => self.zone().map(drop),
            _ if self.exclusions.is_some() => self.zone().map(drop),
            _ => Ok(()),
        }
    }

    /// The first tick of a trigger that is armed at `now`. `None` if it will never have one.
    pub(crate) fn arm(&self, now: Timestamp) -> Option<Cursor> {
        let delayed = later(now, self.initial_delay.unwrap_or_default())?;
        let start = self.starts_at.map_or(Some(delayed), round_up)?;
        let anchor = match self.pattern {
            Pattern::Cron(_) => Timestamp::UNIX_EPOCH,
            Pattern::After(delay) => later(delayed, delay)?.max(start),
            Pattern::At(date) if self.has_start() => round_up(date)?.max(start),
            Pattern::At(date) => round_up(date)?,
            _ => start,
        };
        let next = if self.is_one_shot() {
            self.first_allowed(anchor, Some)?
        } else if self.has_start() {
            self.tick_after(anchor, start.max(delayed).checked_sub(MICROSECOND).ok()?)?
        } else if self.waits_for_run() {
            self.tick_after_run(now)?
        } else {
            self.tick_after(anchor, delayed.max(anchor))?
        };
        Some(Cursor { anchor, next })
    }

    /// The first tick strictly later than `after`, for a trigger that has been armed.
    pub(crate) fn tick_after(&self, anchor: Timestamp, after: Timestamp) -> Option<Timestamp> {
        self.first_allowed(after.checked_add(MICROSECOND).ok()?, |from| {
            let after = from.checked_sub(MICROSECOND).ok()?;
            match &self.pattern {
                Pattern::Cron(cron) => cron.next_after(after),
                Pattern::Every(period) => interval_tick(anchor, *period, from),
                Pattern::FixedDelay(_) => Some(from),
                Pattern::Calendar(count, unit) => self.calendar_tick(anchor, *count, *unit, from),
                Pattern::After(_) | Pattern::At(_) => None,
            }
        })
    }

    /// The tick that follows a run which ended at `end`, for a trigger that
    /// [waits for its run](Self::waits_for_run).
    pub(crate) fn tick_after_run(&self, end: Timestamp) -> Option<Timestamp> {
        let Pattern::FixedDelay(delay) = self.pattern else {
            return None;
        };
        self.first_allowed(later(end, delay)?, Some)
    }

    /// Whether it has no tick left, and not merely because time has passed.
    pub(super) fn can_never_fire(&self, now: Timestamp) -> bool {
        let had_a_tick = || (self.arm(Timestamp::UNIX_EPOCH)).is_some_and(|first| first.next < now);
        self.arm(now).is_none() && !had_a_tick()
    }

    /// Whether the period is whole days and the zone is otherwise unused: the user meant a time of day.
    fn expects_local_time(&self, period: Duration) -> bool {
        self.zone.is_some()
            && self.exclusions.is_none()
            && period.as_nanos().is_multiple_of(DAY.as_nanos())
    }

    fn has_start(&self) -> bool {
        self.starts_at.is_some() || self.initial_delay.is_some()
    }

    pub(super) fn zone(&self) -> Result<TimeZone, String> {
        match (&self.zone, &self.pattern) {
            (Some(zone), _) => Ok(zone.0.clone()),
            (None, Pattern::Cron(cron)) => cron.zone().map_err(|error| error.to_string()),
            (None, _) => system_zone().map_err(|error| error.to_string()),
        }
    }

    /// The first candidate at or after `from` that is neither excluded nor past the end.
    fn first_allowed(
        &self,
        mut from: Timestamp,
        candidate: impl Fn(Timestamp) -> Option<Timestamp>,
    ) -> Option<Timestamp> {
        for _ in 0..MAX_BLOCKS {
            let tick =
                candidate(from).filter(|&tick| self.ends_at.is_none_or(|end| tick <= end))?;
            let Some(exclusions) = &self.exclusions else {
                return Some(tick);
            };
            match exclusions.blocked_until(tick, &self.zone().ok()?) {
                Some(end) => from = round_up(end)?,
                None => return Some(tick),
            }
        }
        None
    }

    /// Each tick is counted from the anchor, so a short month or a skipped hour shifts no later tick.
    fn calendar_tick(
        &self,
        anchor: Timestamp,
        count: u32,
        unit: CalendarUnit,
        from: Timestamp,
    ) -> Option<Timestamp> {
        if from <= anchor {
            return Some(anchor);
        }
        let zone = self.zone().ok()?;
        let (first, target) = (zone.to_datetime(anchor), zone.to_datetime(from));
        let months =
            |date: jiff::civil::DateTime| i64::from(date.year()) * 12 + i64::from(date.month());
        let days = first.duration_until(target).as_hours() / 24;
        let (elapsed, step) = match unit {
            CalendarUnit::Days => (days, i64::from(count)),
            CalendarUnit::Weeks => (days, i64::from(count) * 7),
            CalendarUnit::Months => (months(target) - months(first), i64::from(count)),
        };
        let tick = |index: i64| {
            let span = match unit {
                CalendarUnit::Months => Span::new().try_months(index * step),
                _ => Span::new().try_days(index * step),
            };
            zone.to_timestamp(first.checked_add(span.ok()?).ok()?).ok()
        };
        let early_guess = (elapsed / step - 1).max(1);
        (early_guess..).map_while(tick).find(|&tick| tick >= from)
    }
}

/// The first of `anchor`, `anchor + period` and so on that is not before `from`.
fn interval_tick(anchor: Timestamp, period: Duration, from: Timestamp) -> Option<Timestamp> {
    let period = u64::try_from(period.as_nanos().div_ceil(1000)).ok()?;
    let elapsed = u64::try_from(from.as_microsecond() - anchor.as_microsecond()).unwrap_or(0);
    let offset = elapsed.div_ceil(period).checked_mul(period)?;
    anchor.checked_add(Duration::from_micros(offset)).ok()
}

fn later(time: Timestamp, delay: Duration) -> Option<Timestamp> {
    round_up(time.checked_add(delay).ok()?)
}

fn round_up(time: Timestamp) -> Option<Timestamp> {
    let short_by = (-time.subsec_nanosecond()).rem_euclid(1000);
    time.checked_add(SignedDuration::from_nanos(short_by.into()))
        .ok()
}

/// Leaves out the zone, which has no `Hash`. Equal timings still hash alike.
impl Hash for Timing {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (
            &self.pattern,
            self.initial_delay,
            self.starts_at,
            self.ends_at,
        )
            .hash(state);
        self.exclusions.hash(state);
    }
}
