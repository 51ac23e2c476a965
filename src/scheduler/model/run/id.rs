//! What a run is called.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Identifies a run, across all its attempts. It displays, serialises and parses as text.
///
/// A run in a database has a number, such as `42`. A run in memory has an `m` and a number, which
/// counts up from the time at which its host was made, so that ids are not reused after a restart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId {
    /// The top bit marks a run in memory.
    bits: u64,
}

const IN_MEMORY: u64 = 1 << 63;

impl RunId {
    pub(crate) const fn in_memory(number: u64) -> Self {
        Self {
            bits: number | IN_MEMORY,
        }
    }

    pub(crate) const fn stored(number: u64) -> Self {
        Self {
            bits: number & !IN_MEMORY,
        }
    }

    /// The next higher id in the same store.
    pub(crate) fn next(self) -> Self {
        let bits = self.bits + u64::from(self.number() < !IN_MEMORY);
        Self { bits }
    }

    pub(crate) const fn is_in_memory(self) -> bool {
        self.bits & IN_MEMORY != 0
    }

    pub(crate) const fn number(self) -> u64 {
        self.bits & !IN_MEMORY
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_in_memory() {
            f.write_str("m")?;
        }
        write!(f, "{}", self.number())
    }
}

impl fmt::Debug for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for RunId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        // Parsed as `i64` first, to refuse a number that would set the top bit.
        let number = |digits: &str| digits.parse::<i64>().and_then(|_| digits.parse());
        match text.strip_prefix('m') {
            Some(digits) => number(digits).map(Self::in_memory),
            None => number(text).map(Self::stored),
        }
    }
}

impl Serialize for RunId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for RunId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let problem = |_| Error::custom(format_args!("{text:?} is not a run id"));
        text.parse().map_err(problem)
    }
}
