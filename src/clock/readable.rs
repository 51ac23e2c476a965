//! Durations as people write them.

use std::fmt;
use std::time::Duration;

use jiff::SignedDuration;

/// Displays as `1h 30m`, where `Debug` gives `5400s`.
pub(crate) fn readable(duration: Duration) -> impl fmt::Display {
    let duration = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
    fmt::from_fn(move |f| write!(f, "{duration:#}"))
}
