//! `backoff` and `max_backoff`, which a job's retries and a service's restarts share.

use std::time::Duration;

use hostling::retry::Backoff;

use super::table::Table;

pub const KEYS: [&str; 2] = ["backoff", "max_backoff"];

const FIRST: Duration = Duration::from_secs(1);
const MAX: Duration = Duration::from_secs(300);

pub fn read(table: &mut Table) -> Backoff {
    let (first, max) = match (table.get("backoff"), table.get("max_backoff")) {
        (Some(first), Some(max)) => (first, max),
        (Some(first), None) => (first, MAX.max(first)),
        (None, Some(max)) => (FIRST.min(max), max),
        (None, None) => return Backoff::default(),
    };
    if max < first {
        table.refuse("max_backoff", "is shorter than `backoff`");
    }
    // Jitter shortens waits, and whoever names a wait usually means at least that long.
    Backoff::exponential(first, max)
}
