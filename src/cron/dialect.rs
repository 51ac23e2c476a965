//! The ways to read an expression.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::error::CronError;

/// Whose rules an expression follows.
///
/// In all of them a field is a comma list of `*`, `a`, `a-b`, `*/n`, `a-b/n` or `a/n`, and months
/// and weekdays may be given by name. They differ most in how they number weekdays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// Unix cron: minute, hour, day, month and weekday. A sixth field is the second and comes
    /// first; a seventh is the year and comes last.
    ///
    /// Weekdays are 0-7, where 0 and 7 are Sunday. A date must match both day fields if one starts
    /// with `*` or is `?`, and otherwise either.
    #[default]
    Standard,
    /// Quartz: second, minute, hour, day, month, weekday and an optional year.
    ///
    /// Weekdays are 1-7, where 1 is Sunday. Exactly one day field is `?`.
    Quartz,
    /// The `cron` crate, as in a converted `cron::Schedule`: the fields and weekday numbers of
    /// Quartz, without `L`, `W` or `#`. A date must match both day fields.
    CronCrate,
}

impl Dialect {
    fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Quartz => "quartz",
            Self::CronCrate => "cron-crate",
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Dialect {
    type Err = CronError;

    /// Reads `standard`, `quartz` or `cron-crate`, in any letter case.
    fn from_str(name: &str) -> Result<Self, CronError> {
        [Self::Standard, Self::Quartz, Self::CronCrate]
            .into_iter()
            .find(|dialect| dialect.name().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| {
                CronError::new("cron dialect", name, "use standard, quartz or cron-crate")
            })
    }
}

impl Serialize for Dialect {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Dialect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}
