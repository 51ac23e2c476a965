//! Local dates and times at which a trigger does not fire.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Exclusions {
    pub(super) dates: BTreeSet<Date>,
    /// Monday is 1 and Sunday 7.
    pub(super) weekdays: BTreeSet<i8>,
    /// Each includes its start and not its end, and may pass midnight.
    pub(super) windows: Vec<(Time, Time)>,
}

impl Exclusions {
    pub(super) fn add_weekday(&mut self, weekday: Weekday) {
        self.weekdays.insert(weekday.to_monday_one_offset());
    }

    /// `None` if `time` is allowed. Otherwise a later instant, up to which every time is excluded.
    pub(super) fn blocked_until(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let local = zone.to_datetime(time);
        let end = self.end_of_block(local)?;
        let left = local.duration_until(end);
        let until = time.checked_add(left).unwrap_or(Timestamp::MAX);
        // A clock change may move local time out of the exclusion, so check again at the change.
        let change = zone.following(time).next().map(|change| change.timestamp());
        Some(change.map_or(until, |change| change.min(until)))
    }

    fn end_of_block(&self, local: DateTime) -> Option<DateTime> {
        let (date, time) = (local.date(), local.time());
        let tomorrow = |time| {
            date.tomorrow()
                .map_or(DateTime::MAX, |day| day.to_datetime(time))
        };
        let weekday = date.weekday().to_monday_one_offset();
        if self.dates.contains(&date) || self.weekdays.contains(&weekday) {
            return Some(tomorrow(Time::midnight()));
        }
        self.windows.iter().find_map(|&(start, end)| {
            let passes_midnight = end < start;
            if time < end && (passes_midnight || start <= time) {
                Some(date.to_datetime(end))
            } else {
                (passes_midnight && start <= time).then(|| tomorrow(end))
            }
        })
    }
}
