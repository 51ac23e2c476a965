//! The keys that say when a job runs, in `[jobs.NAME]` or `[jobs.NAME.triggers.NAME]`.

use std::num::NonZeroU32;

use hostling::config::NonZeroDuration;
use hostling::cron::{Cron, Dialect, parse_zone};
use hostling::scheduler::{CalendarUnit, Trigger};
use hostling::throttle::Priority;
use jiff::Timestamp;
use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::moment::{DailyWindow, Day, Moment};
use super::probe;
use super::table::Table;

pub const SCHEDULES: [&str; 6] = ["cron", "every", "fixed_delay", "calendar", "after", "at"];

/// The keys that mean something only beside a schedule.
pub const OPTIONS: [&str; 10] = [
    "dialect",
    "initial_delay",
    "times",
    "starts_at",
    "ends_at",
    "jitter",
    "priority",
    "except_dates",
    "except_weekdays",
    "except_between",
];

#[derive(PartialEq)]
pub struct TriggerSettings {
    pub name: String,
    pub trigger: Trigger,
    pub kind: Kind,
    /// The zone that was configured for it.
    pub zone: Option<TimeZone>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Recurring,
    /// It belongs to the process, and is armed again at each start.
    After,
    At(Timestamp),
}

/// A trigger's time zone, by where it was written.
#[derive(Clone)]
pub enum Zone {
    /// In the trigger or its job.
    Own(TimeZone),
    /// In `[defaults]`, or nowhere.
    Default(Option<TimeZone>),
}

impl Zone {
    pub fn read(table: &mut Table, inherited: Self) -> Self {
        read_zone(table).map_or(inherited, Self::Own)
    }
}

pub fn read_zone(table: &mut Table) -> Option<TimeZone> {
    let name: String = table.get("timezone")?;
    table.check("timezone", parse_zone(&name))
}

impl TriggerSettings {
    /// Reads every key but `data`, which in a job's own table is the job's.
    pub fn read(table: &mut Table, name: &str, zone: Zone) -> Option<Self> {
        let has_exclusions = OPTIONS
            .iter()
            .any(|key| key.starts_with("except") && table.has(key));
        let (zone, applies) = match zone {
            Zone::Own(zone) => (Some(zone), true),
            // The scheduler refuses a zone that an interval would ignore.
            Zone::Default(zone) => (zone, has_exclusions || !table.has("every")),
        };
        let schedule = read_schedule(table, name, zone.as_ref());
        // With a bad schedule the options are still read, for their own problems.
        let (trigger, kind) = schedule.unzip();
        let mut trigger = read_options(table, trigger.unwrap_or_else(Trigger::now), zone.as_ref());
        if let Some(zone) = zone.as_ref().filter(|_| applies) {
            trigger = trigger.timezone(zone.clone());
        }
        let priority: Priority = table.get("priority").unwrap_or_default();
        Some(Self {
            name: name.to_owned(),
            trigger: trigger.name(name).priority(priority),
            kind: kind?,
            zone,
        })
    }
}

fn read_schedule(
    table: &mut Table,
    name: &str,
    zone: Option<&TimeZone>,
) -> Option<(Trigger, Kind)> {
    if !table.has("cron") {
        table.refuse_without(&["dialect"], "`cron`");
    }
    let dialect: Option<Dialect> = table.get("dialect");
    let key = table.exactly_one(&SCHEDULES)?;
    let recurring = match key {
        "after" => return Some((Trigger::after(table.get(key)?), Kind::After)),
        "at" => {
            let at = read_instant(table, key, zone)?;
            return Some((Trigger::at(at), Kind::At(at)));
        }
        "every" => Trigger::every(table.get::<NonZeroDuration>(key)?.get()),
        "fixed_delay" => Trigger::fixed_delay(table.get::<NonZeroDuration>(key)?.get()),
        "calendar" => {
            let CalendarInterval(count, unit) = table.get(key)?;
            Trigger::calendar(count, unit)
        }
        _ => {
            let expression: String = table.get(key)?;
            let cron = match dialect {
                Some(dialect) => Cron::parse_as(&expression, dialect),
                None => Cron::parse(&expression),
            };
            table.check(key, cron.and_then(Trigger::cron))?
        }
    };
    // Checked before any option is added, so that the blame falls on this key.
    table.check(key, probe::check_trigger(&recurring.clone().name(name)))?;
    Some((recurring, Kind::Recurring))
}

fn read_options(table: &mut Table, mut trigger: Trigger, zone: Option<&TimeZone>) -> Trigger {
    if let Some(delay) = table.get("initial_delay") {
        trigger = trigger.initial_delay(delay);
    }
    if let Some(times) = table.get::<NonZeroU32>("times") {
        trigger = trigger.times(times.get());
    }
    if let Some(start) = read_instant(table, "starts_at", zone) {
        trigger = trigger.starts_at(start);
    }
    if let Some(end) = read_instant(table, "ends_at", zone) {
        trigger = trigger.ends_at(end);
    }
    if let Some(jitter) = table.get("jitter") {
        trigger = trigger.jitter(jitter);
    }
    if let Some(days) = table.get::<Vec<Day>>("except_dates") {
        trigger = trigger.except_dates(days.into_iter().map(|day| day.0));
    }
    if let Some(days) = table.get::<Vec<DayOfWeek>>("except_weekdays") {
        trigger = trigger.except_weekdays(days.into_iter().map(|day| day.0));
    }
    for DailyWindow(start, end) in table.get::<Vec<_>>("except_between").unwrap_or_default() {
        trigger = trigger.except_between(start, end);
    }
    trigger
}

fn read_instant(
    table: &mut Table,
    key: &'static str,
    zone: Option<&TimeZone>,
) -> Option<Timestamp> {
    let moment: Moment = table.get(key)?;
    let zone = table.check(key, zone.cloned().map_or_else(|| parse_zone("system"), Ok))?;
    table.check(key, moment.in_zone(&zone))
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct CalendarInterval(u32, CalendarUnit);

impl TryFrom<String> for CalendarInterval {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const EXPECTED: &str = "expected a number of days, weeks or months, such as \"2 weeks\"";
        let text = text.trim().to_lowercase();
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let count: NonZeroU32 = text[..text.len() - unit.len()].parse().or(Err(EXPECTED))?;
        let unit = match unit.trim() {
            "d" | "day" | "days" => CalendarUnit::Days,
            "w" | "week" | "weeks" => CalendarUnit::Weeks,
            "mo" | "month" | "months" => CalendarUnit::Months,
            _ => return Err(EXPECTED),
        };
        Ok(Self(count.get(), unit))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct DayOfWeek(Weekday);

impl TryFrom<String> for DayOfWeek {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let weekday = |format| {
            jiff::fmt::strtime::parse(format, text.trim())
                .ok()?
                .weekday()
        };
        let day = weekday("%A").or_else(|| weekday("%a")).map(Self);
        day.ok_or("expected a day of the week, such as \"sat\" or \"Saturday\"")
    }
}
