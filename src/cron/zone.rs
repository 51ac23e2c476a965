//! Time zones: naming them, finding the system's, and storing them.
//!
//! This module also serves as `#[serde(with = "...")]` for a [`TimeZone`].

use std::env;
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::{self, Offset, TimeZone};
use serde::{Deserialize, Deserializer, Serializer, de, ser};

use super::error::CronError;

/// Longer than any zone's name or POSIX rule.
const MOST_BYTES: usize = 128;
const SYSTEM_NAME: &str = "system";

/// Reads a time zone.
///
/// It may be an IANA name in any letter case (`Europe/Paris`), `UTC`, an offset east of Greenwich
/// (`+05:30`, `-0800`, `UTC+2`), a POSIX rule with its dates (`CET-1CEST,M3.5.0,M10.5.0/3`), or
/// `system`.
///
/// ```
/// use hostling::cron::parse_zone;
///
/// assert_eq!(parse_zone("europe/paris")?.iana_name(), Some("Europe/Paris"));
/// assert!(parse_zone("Europe/Pariss").unwrap_err().to_string().contains("Europe/Paris?"));
/// # Ok::<(), hostling::cron::CronError>(())
/// ```
pub fn parse_zone(name: &str) -> Result<TimeZone, CronError> {
    let refuse = |problem: &str| CronError::new("time zone", name, problem);
    if name.len() > MOST_BYTES {
        return Err(refuse(&format!("it is longer than {MOST_BYTES} bytes")));
    }
    let name = name.trim_start_matches('\u{feff}').trim();
    let lower = name.to_ascii_lowercase();
    match lower.as_str() {
        "utc" | "z" => return Ok(TimeZone::UTC),
        SYSTEM_NAME | "local" => return system_zone(),
        _ => {}
    }

    let unprefixed = lower
        .strip_prefix("utc")
        .or(lower.strip_prefix("gmt"))
        .unwrap_or(&lower)
        .trim();
    if unprefixed.starts_with(['+', '-']) && !name.contains(',') {
        return parse_offset(unprefixed)
            .map(TimeZone::fixed)
            .ok_or_else(|| refuse("an offset is written like +05:30, and is less than a day"));
    }
    if name.contains(',') {
        return TimeZone::posix(name).map_err(|_| refuse("it is neither a name nor a POSIX rule"));
    }
    match TimeZone::get(&name.replace(' ', "_")) {
        Ok(zone) if !zone.is_unknown() => Ok(zone),
        _ => Err(refuse(&advice(&lower))),
    }
}

/// Reads a sign and then `H`, `HH`, `HHMM`, `H:MM`, `HH:MM` or `HH:MM:SS`.
fn parse_offset(text: &str) -> Option<Offset> {
    let (sign, digits) = text.split_at(1);
    let parts: Vec<&str> = match digits.split_at_checked(2) {
        Some((hours, minutes)) if digits.len() == 4 && !digits.contains(':') => {
            vec![hours, minutes]
        }
        _ => digits.split(':').collect(),
    };
    let units = [(3600, 24, 1..=2), (60, 60, 2..=2), (1, 60, 2..=2)];
    if parts.len() > units.len() {
        return None;
    }
    let mut seconds = 0;
    for (part, (unit, limit, width)) in parts.into_iter().zip(units) {
        let well_formed = width.contains(&part.len()) && part.bytes().all(|b| b.is_ascii_digit());
        seconds += unit
            * part
                .parse::<i32>()
                .ok()
                .filter(|&count| well_formed && count < limit)?;
    }
    Offset::from_seconds(if sign == "-" { -seconds } else { seconds }).ok()
}

/// What to try instead of an unknown name, given in lower case.
fn advice(unknown: &str) -> String {
    if tz::db().is_definitively_empty() {
        return "this system has no time zone database; install tzdata".to_owned();
    }
    let distance = |name: &str| {
        let name = name.to_ascii_lowercase();
        let is_its_city = name.rsplit('/').next() == Some(&unknown.replace(' ', "_"));
        if is_its_city {
            0
        } else {
            strsim::damerau_levenshtein(unknown, &name)
        }
    };
    let names = tz::db()
        .available()
        .map(|name| (distance(name.as_str()), name.to_string()));
    match names.min() {
        Some((distance, name)) if distance <= unknown.len() / 4 => format!("did you mean {name}?"),
        _ => "use an IANA name such as Europe/Paris, UTC, or an offset such as +05:30".to_owned(),
    }
}

/// The system's zone, as it was when first asked for.
pub(crate) fn system_zone() -> Result<TimeZone, CronError> {
    Zone::system()
        .map(|zone| zone.rules.clone())
        .map_err(CronError::clone)
}

fn find_system_zone() -> Result<TimeZone, CronError> {
    let what = "system time zone";
    match (TimeZone::try_system(), env::var_os("TZ")) {
        (Ok(zone), _) if !zone.is_unknown() => Ok(zone),
        (_, Some(name)) => {
            let name = name.to_string_lossy();
            let problem = format!("check TZ: {}", advice(&name.to_ascii_lowercase()));
            Err(CronError::new(what, &name, problem))
        }
        // Small containers set no zone at all, which POSIX systems take to mean UTC.
        _ if cfg!(unix) && !Path::new("/etc/localtime").exists() => Ok(TimeZone::UTC),
        _ => Err(CronError::new(
            what,
            SYSTEM_NAME,
            "it cannot be read; set TZ or name a zone",
        )),
    }
}

/// Text that [`parse_zone`] reads back. A zone loaded from an unnamed file may have none.
pub(crate) fn name(zone: &TimeZone) -> Option<String> {
    Zone::new(zone.clone()).name()
}

/// Writes a zone as text that [`parse_zone`] reads back.
pub(crate) fn serialize<S: Serializer>(zone: &TimeZone, serializer: S) -> Result<S::Ok, S::Error> {
    let name = name(zone);
    serializer.serialize_str(&name.ok_or_else(|| ser::Error::custom("the time zone has no name"))?)
}

/// Reads a zone with [`parse_zone`].
pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<TimeZone, D::Error> {
    parse_zone(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

/// A time zone that is quick to search, hash and compare.
#[derive(Clone, Debug)]
pub(super) struct Zone {
    rules: TimeZone,
    only_offset: Option<Offset>,
}

impl Zone {
    pub(super) fn new(rules: TimeZone) -> Self {
        let never_changes = rules.following(Timestamp::MIN).next().is_none();
        let only_offset = never_changes.then(|| rules.to_offset(Timestamp::UNIX_EPOCH));
        Self { rules, only_offset }
    }

    pub(super) fn system() -> Result<&'static Self, &'static CronError> {
        static SYSTEM: LazyLock<Result<Zone, CronError>> =
            LazyLock::new(|| find_system_zone().map(Zone::new));
        SYSTEM.as_ref()
    }

    pub(super) fn rules(&self) -> &TimeZone {
        &self.rules
    }

    /// The zone's offset, if it has only ever had one.
    pub(super) fn only_offset(&self) -> Option<Offset> {
        self.only_offset
    }

    /// Text that [`parse_zone`] reads back. A zone loaded from an unnamed file may have none.
    pub(super) fn name(&self) -> Option<String> {
        let print = |zone| DateTimePrinter::new().time_zone_to_string(zone).ok();
        match self.only_offset {
            // As a POSIX rule this could print as `UTC-2`, which reads back with the other sign.
            Some(offset) if self.rules.iana_name().is_none() => print(&TimeZone::fixed(offset)),
            _ => print(&self.rules)
                .or_else(|| (Self::system() == Ok(self)).then(|| SYSTEM_NAME.to_owned())),
        }
    }
}

// By name where there is one, so that a zone stays equal to itself when the database is updated.
impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        match (
            self.only_offset,
            self.rules.iana_name(),
            other.rules.iana_name(),
        ) {
            (Some(offset), ..) => other.only_offset == Some(offset),
            (None, None, None) => self.rules == other.rules,
            (None, ours, theirs) => other.only_offset.is_none() && ours == theirs,
        }
    }
}

impl Eq for Zone {}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.only_offset {
            Some(offset) => offset.hash(state),
            None => self.rules.iana_name().hash(state),
        }
    }
}
