//! Who goes first when several wait.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How urgent a piece of work is, from 0 (most) to 9 (least). The default is 5.
///
/// Priorities compare as their numbers do, so sorting puts the most urgent first.
///
/// ```
/// use hostling::throttle::Priority;
///
/// assert_eq!(Priority::new(0), Ok(Priority::HIGHEST));
/// assert!(Priority::HIGH < Priority::default());
/// assert!(Priority::new(10).is_err());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "i64", into = "i64")]
pub struct Priority(
    // A `u32` leaves no padding in a `Call`. Padding makes each call measurably slower.
    u32,
);

impl Priority {
    /// Level 0.
    pub const HIGHEST: Self = Self(0);
    /// Level 2.
    pub const HIGH: Self = Self(2);
    /// Level 5, the default.
    pub const NORMAL: Self = Self(5);
    /// Level 7.
    pub const LOW: Self = Self(7);
    /// Level 9.
    pub const LOWEST: Self = Self(9);

    pub(super) const LEVELS: usize = Self::LOWEST.0 as usize + 1;

    /// The priority with that level, which must be from 0 to 9.
    pub fn new(level: u8) -> Result<Self, PriorityError> {
        i64::from(level).try_into()
    }

    /// The level, from 0 (most urgent) to 9.
    pub const fn level(self) -> u8 {
        self.0 as u8
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self::NORMAL
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl TryFrom<i64> for Priority {
    type Error = PriorityError;

    fn try_from(level: i64) -> Result<Self, PriorityError> {
        match u32::try_from(level) {
            Ok(level) if level <= Self::LOWEST.0 => Ok(Self(level)),
            _ => Err(PriorityError(level)),
        }
    }
}

impl From<Priority> for i64 {
    fn from(priority: Priority) -> Self {
        priority.0.into()
    }
}

/// A number that is not a [`Priority`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("priority {0} is out of range: use 0 (most urgent) to 9 (least)")]
pub struct PriorityError(i64);
