//! What an expression matches, and its next match on a clock that never changes.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::days::{Days, Month};
use super::set::Set;

const DAY: i64 = 86_400;
const ALL_MONTHS: Set = Set::range(1, 12);
/// Dates and weekdays repeat after this many years, so what has not matched by then never will.
const CALENDAR_CYCLE: i16 = 400;

/// The fields of an expression, with its dialect left behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pattern {
    pub seconds: Set,
    pub minutes: Set,
    pub hours: Set,
    pub days: Days,
    pub months: Set,
    /// In order; `None` is every year.
    pub years: Option<Box<[i16]>>,
    /// Whether the minute or hour field starts with `*`, which decides what a clock change does.
    pub wildcard: bool,
}

impl Pattern {
    /// The first match at or after the whole second `from`, on a clock fixed at `offset`.
    pub(super) fn first_from(&self, from: Timestamp, offset: Offset) -> Option<Timestamp> {
        let time_of_day = (from.as_second() + i64::from(offset.seconds())).rem_euclid(DAY);
        let midnight = from.as_second() - time_of_day;
        let later_today = self.time_from(time_of_day as u32);

        let mut days_ahead = i64::from(later_today.is_none());
        if !self.matches_every_date() {
            let today = offset.to_datetime(from).date();
            let date = self.date_from(today, today.day() as u32 + days_ahead as u32)?;
            days_ahead = date.duration_since(today).as_secs() / DAY;
        }
        let time = match later_today {
            Some(time) if days_ahead == 0 => time,
            _ => self.earliest_in_hour(self.hours.first()),
        };
        Timestamp::from_second(midnight + days_ahead * DAY + i64::from(time)).ok()
    }

    fn matches_every_date(&self) -> bool {
        self.days.is_all() && self.months == ALL_MONTHS && self.years.is_none()
    }

    /// The first matching time of day at or after `from`, both in seconds since midnight.
    fn time_from(&self, from: u32) -> Option<u32> {
        let (hour, minute, second) = (from / 3600, from / 60 % 60, from % 60);
        if self.hours.contains(hour) {
            if self.minutes.contains(minute)
                && let Some(second) = self.seconds.first_from(second)
            {
                return Some(hour * 3600 + minute * 60 + second);
            }
            if let Some(minute) = self.minutes.first_from(minute + 1) {
                return Some(hour * 3600 + minute * 60 + self.seconds.first());
            }
        }
        Some(self.earliest_in_hour(self.hours.first_from(hour + 1)?))
    }

    fn earliest_in_hour(&self, hour: u32) -> u32 {
        hour * 3600 + self.minutes.first() * 60 + self.seconds.first()
    }

    /// The first matching date from `first_day` of `today`'s month on. That day need not exist.
    fn date_from(&self, today: Date, first_day: u32) -> Option<Date> {
        let mut year = today.year();
        loop {
            year = match &self.years {
                Some(years) => *years.get(years.partition_point(|&listed| listed < year))?,
                None if year - today.year() > CALENDAR_CYCLE => return None,
                None => year,
            };
            let this_month = if year == today.year() {
                today.month() as u32
            } else {
                0
            };
            for month in self.months.at_least(this_month).iter() {
                let first = Date::new(year, month as i8, 1).ok()?;
                let days = self.days.within(Month {
                    length: first.days_in_month() as u32,
                    starts_on: first.weekday().to_sunday_zero_offset() as u32,
                });
                if let Some(day) = days.first_from(if month == this_month { first_day } else { 1 })
                {
                    return Date::new(year, month as i8, day as i8).ok();
                }
            }
            year += 1;
        }
    }
}
