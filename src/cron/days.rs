//! Which days of a month the two day fields pick.

use super::set::Set;

const ALL_DAYS: Set = Set::range(1, 31);
const ALL_WEEKDAYS: Set = Set::range(0, 6);
/// Multiplying a week's seven bits by this repeats them over five weeks.
const EVERY_WEEK: u64 = 1 | 1 << 7 | 1 << 14 | 1 << 21 | 1 << 28;
const SUNDAY: u32 = 0;
const SATURDAY: u32 = 6;

/// All that the day fields need to know of a month.
#[derive(Clone, Copy)]
pub(super) struct Month {
    pub length: u32,
    /// The weekday of the 1st, from 0 for Sunday.
    pub starts_on: u32,
}

impl Month {
    /// The Monday-to-Friday day closest to `day` within the month.
    fn working_day_near(self, day: u32) -> u32 {
        match (self.starts_on + day - 1) % 7 {
            SATURDAY if day == 1 => 3,
            SATURDAY => day - 1,
            SUNDAY if day == self.length => day - 2,
            SUNDAY => day + 1,
            _ => day,
        }
    }

    /// The days that fall on `weekdays`, with up to seven more past the month's end.
    fn days_on(self, weekdays: Set) -> u64 {
        let first_week = (weekdays.0 | weekdays.0 << 7) >> self.starts_on & ALL_WEEKDAYS.0;
        (first_week * EVERY_WEEK) << 1
    }
}

/// Days counted from either end of the month.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counted {
    pub from_start: Set,
    /// 0 is the last day.
    pub from_end: Set,
}

impl Counted {
    fn within(self, month: Month) -> Set {
        let before_end = self
            .from_end
            .iter()
            .filter_map(|back| month.length.checked_sub(back));
        Set((self.from_start.0 | before_end.collect::<Set>().0) & Set::range(1, month.length).0)
    }
}

/// The day-of-month field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct MonthDays {
    /// `n`, `L` and `L-n`.
    pub exact: Counted,
    /// `nW`, `LW` and `L-nW`.
    pub nearest: Counted,
}

impl MonthDays {
    pub(super) fn is_all(&self) -> bool {
        self.exact.from_start == ALL_DAYS
    }

    fn within(&self, month: Month) -> u64 {
        let nearest = self
            .nearest
            .within(month)
            .iter()
            .map(|day| month.working_day_near(day));
        self.exact.within(month).0 | nearest.collect::<Set>().0
    }
}

/// The weekday field, from 0 for Sunday.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Weekdays {
    pub every: Set,
    /// `dL`.
    pub last: Set,
    /// `d#k`, as `7 * (k - 1) + d`.
    nth: Set,
}

impl Weekdays {
    pub(super) fn is_all(&self) -> bool {
        self.every == ALL_WEEKDAYS
    }

    pub(super) fn insert_nth(&mut self, weekday: u32, occurrence: u32) {
        self.nth.insert(7 * (occurrence - 1) + weekday);
    }

    /// Each `d#k`, as `(d, k)`.
    pub(super) fn nth(&self) -> impl Iterator<Item = (u32, u32)> {
        self.nth.iter().map(|packed| (packed % 7, packed / 7 + 1))
    }

    fn within(&self, month: Month) -> u64 {
        let last_week = Set::range(month.length - 6, month.length);
        let nth = self.nth().map(|(weekday, occurrence)| {
            1 + (weekday + 7 - month.starts_on) % 7 + 7 * (occurrence - 1)
        });
        month.days_on(self.every) | month.days_on(self.last) & last_week.0 | nth.collect::<Set>().0
    }
}

/// The two day fields together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Days {
    pub of_month: MonthDays,
    pub of_week: Weekdays,
    /// Whether matching one field is enough.
    pub either: bool,
}

impl Days {
    pub(super) fn is_all(&self) -> bool {
        if self.either {
            self.of_month.is_all() || self.of_week.is_all()
        } else {
            self.of_month.is_all() && self.of_week.is_all()
        }
    }

    pub(super) fn within(&self, month: Month) -> Set {
        let (by_date, by_weekday) = (self.of_month.within(month), self.of_week.within(month));
        let days = if self.either {
            by_date | by_weekday
        } else {
            by_date & by_weekday
        };
        Set(days & Set::range(1, month.length).0)
    }
}
