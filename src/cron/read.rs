//! From the text of an expression to its pattern.

use super::days::Days;
use super::describe::describe;
use super::dialect::Dialect;
use super::field::{Field, split};
use super::pattern::Pattern;
use super::{from_schedule, presets};

/// Room to list every value of every field several times over.
const MOST_BYTES: usize = 4096;

const NICKNAMES: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

/// `text` with one space between its fields and nothing around them, as the readers expect it.
pub(super) fn tidy(text: &str) -> Result<Box<str>, String> {
    if text.len() > MOST_BYTES {
        return Err(format!("it is longer than {MOST_BYTES} bytes"));
    }
    let mut tidy = String::with_capacity(text.len());
    for word in text.trim_start_matches('\u{feff}').split_whitespace() {
        if !tidy.is_empty() {
            tidy.push(' ');
        }
        tidy.push_str(word);
    }
    Ok(tidy.into())
}

/// Reads `text` as standard, unless it looks written for a dialect in which it means something else.
pub(super) fn read_unnamed(text: &str) -> Result<Pattern, String> {
    let standard =
        read(text, Dialect::Standard).map_err(|problem| match read(text, Dialect::Quartz) {
            Ok(_) => format!("{problem} (it is valid in the quartz dialect, if you name that)"),
            Err(_) => problem,
        })?;

    let has_year = || text.bytes().filter(|&byte| byte == b' ').count() == 6;
    let rival = match text.contains('?') {
        true => Dialect::Quartz,
        false if has_year() => Dialect::CronCrate,
        false => return Ok(standard),
    };
    match read(text, rival) {
        Ok(other) if !same_days(&standard.days, &other.days) => Err(format!(
            "it is ambiguous: the standard dialect reads it as \"{}\", and {rival} as \"{}\"; \
             name the dialect, or restrict one day field only and give weekdays by name",
            describe(&standard),
            describe(&other),
        )),
        _ => Ok(standard),
    }
}

fn same_days(a: &Days, b: &Days) -> bool {
    a == b || a.is_all() && b.is_all()
}

pub(super) fn read(text: &str, dialect: Dialect) -> Result<Pattern, String> {
    if dialect == Dialect::CronCrate {
        return from_schedule::read(text);
    }
    if !text.starts_with(|first: char| first == '@' || first.is_ascii_alphabetic()) {
        return read_fields(text, dialect);
    }
    let mut names = NICKNAMES.iter().chain(presets::ALL);
    match names.find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        Some((_, expression)) => read_fields(expression, Dialect::Standard),
        None => unknown_name(text).map_or_else(|| read_fields(text, dialect), Err),
    }
}

/// What is wrong with `text`, if it was meant as a name.
fn unknown_name(text: &str) -> Option<String> {
    let upper = text.to_ascii_uppercase();
    Some(if upper == "@REBOOT" || upper.starts_with("@EVERY") {
        "cron follows the calendar; use `after` to run at start-up, or `every` for an interval"
            .to_owned()
    } else if upper.starts_with('@') {
        format!(
            "the nicknames are {}",
            NICKNAMES.map(|(name, _)| name).join(", ")
        )
    } else if upper.starts_with("TZ=") || upper.starts_with("CRON_TZ=") {
        "the time zone is a setting of its own, and no part of the expression".to_owned()
    } else if upper.starts_with("EVERY") || upper.starts_with("MONDAY_") {
        let upper = upper.replace(' ', "_");
        let names = presets::ALL.iter().map(|(name, _)| name);
        let nearest = names.min_by_key(|name| strsim::levenshtein(name, &upper))?;
        format!("there is no such preset; the nearest is {nearest}")
    } else {
        return None;
    })
}

fn read_fields(text: &str, dialect: Dialect) -> Result<Pattern, String> {
    let [second, minute, hour, day, month, weekday, year] = fields(text, dialect)?;
    let is_open = |field: Field| field.text.starts_with(['*', '?']);
    let (seconds, minutes, hours) = (second.seconds()?, minute.minutes()?, hour.hours()?);
    let (of_month, months, of_week) = (day.month_days()?, month.months()?, weekday.weekdays()?);
    let years = year.years()?;
    if dialect == Dialect::Quartz && (day.text == "?") == (weekday.text == "?") {
        return Err(
            "exactly one of field 4 (day of month) and field 6 (weekday) must be ?".to_owned(),
        );
    }
    Ok(Pattern {
        seconds,
        minutes,
        hours,
        days: Days {
            of_month,
            of_week,
            either: !is_open(day) && !is_open(weekday),
        },
        months,
        years,
        wildcard: is_open(minute) || is_open(hour),
    })
}

/// All seven fields, with the second and the year filled in where they were left out.
fn fields(text: &str, dialect: Dialect) -> Result<[Field<'_>; 7], String> {
    let mut fields = [Field {
        text: "*",
        position: 0,
        dialect,
    }; 7];
    let mut count = 0;
    let mut rest = text;
    while !rest.is_empty() {
        let word;
        (word, rest) = split(rest, b' ').unwrap_or((rest, ""));
        count += 1;
        // Checked first, because a space in a list moves every later field.
        if word.starts_with(',') || word.ends_with(',') {
            return Err(format!(
                "field {count} has a stray comma; write a list like 1,15, with no spaces"
            ));
        }
        if let Some(field) = fields.get_mut(count - 1) {
            (field.text, field.position) = (word, count);
        }
    }

    match (count, dialect) {
        (6 | 7, _) => Ok(fields),
        (5, Dialect::Standard) => {
            fields.copy_within(..5, 1);
            fields[0].text = "0";
            Ok(fields)
        }
        (_, Dialect::Standard) => Err(format!(
            "expected 5 fields (minute, hour, day of month, month, weekday), \
             6 with the second first or 7 with the year last, but found {count}"
        )),
        _ => Err(format!(
            "expected 6 fields (second, minute, hour, day of month, month, weekday) \
             or 7 with the year last, but found {count}"
        )),
    }
}
