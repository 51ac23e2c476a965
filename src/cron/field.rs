//! The grammar of one field.

use super::days::{MonthDays, Weekdays};
use super::dialect::Dialect;
use super::error::Quoted;
use super::set::Set;

pub(super) const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const WEEKDAY_NAMES: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Month,
    Weekday,
    Year,
}

/// One field of an expression. Errors are the part of a message that follows the expression.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub text: &'a str,
    /// Where it stands in the expression, from 1.
    pub position: usize,
    pub dialect: Dialect,
}

impl Field<'_> {
    pub(super) fn seconds(self) -> Result<Set, String> {
        self.set(Unit::Second)
    }

    pub(super) fn minutes(self) -> Result<Set, String> {
        self.set(Unit::Minute)
    }

    pub(super) fn hours(self) -> Result<Set, String> {
        self.set(Unit::Hour)
    }

    pub(super) fn months(self) -> Result<Set, String> {
        self.set(Unit::Month)
    }

    pub(super) fn month_days(self) -> Result<MonthDays, String> {
        let mut days = MonthDays::default();
        self.each_item(Unit::Day, |scale, item| {
            let before_w = item.strip_suffix(['W', 'w']).filter(|day| !day.is_empty());
            let counted = if before_w.is_some() {
                &mut days.nearest
            } else {
                &mut days.exact
            };
            match (before_w.unwrap_or(item).strip_prefix(['L', 'l']), before_w) {
                (Some(""), _) => counted.from_end.insert(0),
                (Some(rest), _) => {
                    let back = rest
                        .strip_prefix('-')
                        .and_then(number)
                        .filter(|&back| back <= 30);
                    let problem = || format!("{} is not L, or L-n with n up to 30", Quoted(item));
                    counted.from_end.insert(back.ok_or_else(problem)?);
                }
                (None, Some(day)) => counted.from_start.insert(scale.value(day)?),
                (None, None) => scale.expand(item, |day| counted.from_start.insert(day))?,
            }
            Ok(())
        })?;
        Ok(days)
    }

    pub(super) fn weekdays(self) -> Result<Weekdays, String> {
        let mut weekdays = Weekdays::default();
        self.each_item(Unit::Weekday, |scale, item| {
            let from_sunday = |value: u32| (value - scale.min) % 7;
            match (split(item, b'#'), item.strip_suffix(['L', 'l'])) {
                (Some((day, occurrence)), _) => {
                    let day = from_sunday(scale.value(day)?);
                    let occurrence = number(occurrence).filter(|k| (1..=5).contains(k));
                    let problem = || format!("{} needs 1 to 5 after the #", Quoted(item));
                    weekdays.insert_nth(day, occurrence.ok_or_else(problem)?);
                }
                (_, Some("")) if scale.quartz => weekdays.every.insert(from_sunday(scale.max)),
                (_, Some("")) => return Err("L needs a weekday before it".to_owned()),
                (_, Some(day)) => weekdays.last.insert(from_sunday(scale.value(day)?)),
                _ => scale.expand(item, |day| weekdays.every.insert(from_sunday(day)))?,
            }
            Ok(())
        })?;
        Ok(weekdays)
    }

    /// The years in order, or `None` for every year.
    pub(super) fn years(self) -> Result<Option<Box<[i16]>>, String> {
        if self.text == "*" {
            return Ok(None);
        }
        let mut listed = vec![false; Scale::of(Unit::Year, self.dialect).max as usize + 1];
        self.each_item(Unit::Year, |scale, item| {
            scale.expand(item, |year| listed[year as usize] = true)
        })?;
        Ok(Some(
            (0..)
                .zip(listed)
                .filter_map(|(year, listed)| listed.then_some(year))
                .collect(),
        ))
    }

    fn set(self, unit: Unit) -> Result<Set, String> {
        let mut set = Set::default();
        self.each_item(unit, |scale, item| {
            scale.expand(item, |value| set.insert(value))
        })?;
        Ok(set)
    }

    /// Hands each item of the comma list to `read`, and says where its errors arose.
    fn each_item(
        self,
        unit: Unit,
        mut read: impl FnMut(&Scale, &str) -> Result<(), String>,
    ) -> Result<(), String> {
        let scale = Scale::of(unit, self.dialect);
        let is_day_field = matches!(unit, Unit::Day | Unit::Weekday);
        let mut rest = if is_day_field && self.text == "?" {
            "*"
        } else {
            self.text
        };
        let outcome = loop {
            match split(rest, b',') {
                None => break read(&scale, rest),
                Some((item, tail)) => match read(&scale, item) {
                    Ok(()) => rest = tail,
                    Err(problem) => break Err(problem),
                },
            }
        };
        outcome.map_err(|problem| {
            let problem = match self.text.contains('~') {
                true => "~ is not read: for a random time, give the earliest and set `jitter`",
                false => &problem,
            };
            let Scale { name, allowed, .. } = scale;
            format!(
                "in field {} ({name}), {problem}; allowed: {allowed}",
                self.position
            )
        })
    }
}

/// The values that a field can take.
struct Scale {
    unit: Unit,
    name: &'static str,
    min: u32,
    max: u32,
    allowed: &'static str,
    quartz: bool,
}

impl Scale {
    fn of(unit: Unit, dialect: Dialect) -> Self {
        let quartz = dialect == Dialect::Quartz;
        let (name, min, max, allowed) = match unit {
            Unit::Second => ("second", 0, 59, "0-59"),
            Unit::Minute => ("minute", 0, 59, "0-59"),
            Unit::Hour => ("hour", 0, 23, "0-23"),
            Unit::Day => ("day of month", 1, 31, "1-31, L, L-3, 15W, LW or ?"),
            Unit::Month => ("month", 1, 12, "1-12 or JAN-DEC"),
            Unit::Weekday if quartz => (
                "weekday",
                1,
                7,
                "1-7 (1 is Sunday), SUN-SAT, FRIL, FRI#2 or ?",
            ),
            Unit::Weekday => (
                "weekday",
                0,
                7,
                "0-7 (0 and 7 are Sunday), SUN-SAT, FRIL, FRI#2 or ?",
            ),
            Unit::Year => ("year", 1970, 9999, "1970-9999"),
        };
        Self {
            unit,
            name,
            min,
            max,
            allowed,
            quartz,
        }
    }

    /// Gives `add` each value of `*`, `a` or `a-b`, with or without `/n`.
    fn expand(&self, item: &str, mut add: impl FnMut(u32)) -> Result<(), String> {
        let (range, step) = match split(item, b'/') {
            // Quartz lets the star be left out.
            Some(("", step)) if self.quartz => ("*", Some(step)),
            Some((range, step)) => (range, Some(step)),
            None => (item, None),
        };
        let bounds = split(range, b'-');
        let (first, last) = match bounds {
            None if range == "*" => (self.min, self.max),
            None if step.is_some() => (self.value(range)?, self.max),
            None => return self.value(range).map(add),
            Some(("", _) | (_, "")) => {
                return Err(format!("the range {} lacks an end", Quoted(range)));
            }
            Some((first, last)) => (self.value(first)?, self.value(last)?),
        };
        let step = step.map_or(Ok(1), |step| self.step(step, bounds.is_none()))?;

        // Standard weekdays have eight numbers for seven days.
        let cycle = if self.unit == Unit::Weekday {
            7
        } else {
            self.max - self.min + 1
        };
        let last = match self.unit {
            _ if first <= last => last,
            Unit::Year => return Err(format!("the range {} runs backwards", Quoted(range))),
            _ => last + cycle,
        };
        for value in (first..last + 1).step_by(step as usize) {
            add(if value > self.max {
                value - cycle
            } else {
                value
            });
        }
        Ok(())
    }

    fn step(&self, text: &str, open_ended: bool) -> Result<u32, String> {
        match number(text) {
            None | Some(0) => Err(format!(
                "the step {} is not a number from 1 up",
                Quoted(text)
            )),
            Some(step) if self.quartz && open_ended && step > self.max => Err(format!(
                "the step {} is larger than the field",
                Quoted(text)
            )),
            Some(step) => Ok(step),
        }
    }

    fn value(&self, text: &str) -> Result<u32, String> {
        match number(text).or_else(|| self.named(text)) {
            Some(value) if (self.min..=self.max).contains(&value) => Ok(value),
            Some(_) => Err(format!("{} is out of range", Quoted(text))),
            None if text.is_empty() => Err("a value is missing".to_owned()),
            None => Err(format!("{} is not a value", Quoted(text))),
        }
    }

    /// The value of a name given in full or cut to three letters or more, as in `Sept` and `Thurs`.
    fn named(&self, text: &str) -> Option<u32> {
        let names: &[&str] = match self.unit {
            Unit::Month => &MONTH_NAMES,
            Unit::Weekday => &WEEKDAY_NAMES,
            _ => return None,
        };
        let begins = |name: &&str| {
            name.get(..text.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(text))
        };
        let index = names.iter().position(begins).filter(|_| text.len() >= 3)?;
        Some(self.min + index as u32)
    }
}

/// Digits only, unlike `str::parse`. A huge number saturates, to be reported as out of range.
fn number(text: &str) -> Option<u32> {
    let push = |number: u32, byte: u8| {
        Some(
            number
                .saturating_mul(10)
                .saturating_add(char::from(byte).to_digit(10)?),
        )
    };
    text.bytes().try_fold(0, push).filter(|_| !text.is_empty())
}

/// `str::split_once` for an ASCII separator, without the set-up that dwarfs a two-byte search.
pub(super) fn split(text: &str, separator: u8) -> Option<(&str, &str)> {
    let at = text.bytes().position(|byte| byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}
