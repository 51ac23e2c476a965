//! The next run on a clock that may change its offset.

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::pattern::Pattern;
use super::zone::Zone;

/// No two offsets are further apart, so no clock change reaches further than this.
const REACH: SignedDuration = SignedDuration::from_hours(52);

/// The first run strictly later than `after`.
pub(super) fn next_run(pattern: &Pattern, zone: &Zone, after: Timestamp) -> Option<Timestamp> {
    // Before 1970 `as_second` rounds up.
    let second = after.as_second() - i64::from(after.subsec_nanosecond() < 0);
    let from = Timestamp::from_second(second + 1).ok()?;
    match zone.only_offset() {
        Some(offset) => pattern.first_from(from, offset),
        None if pattern.wildcard => whenever_shown(pattern, zone.rules(), from),
        None => when_first_reached(pattern, zone.rules(), from, zone.rules().to_offset(after)),
    }
}

/// A wildcard schedule runs whenever the clock shows a match, so this searches each stretch of
/// constant offset in turn.
fn whenever_shown(pattern: &Pattern, zone: &TimeZone, mut from: Timestamp) -> Option<Timestamp> {
    loop {
        let hit = pattern.first_from(from, zone.to_offset(from));
        let Some(change) = next_change(zone, from) else {
            return hit;
        };
        if hit.is_some_and(|hit| hit < change) {
            return hit;
        }
        from = if change.duration_since(from) > REACH {
            // The clock cannot fall back behind `from`, so nothing matches until about `hit`.
            change.max(hit?.checked_sub(REACH).ok()?)
        } else {
            change
        };
    }
}

/// A fixed schedule runs when the clock first reaches or passes a match. `offset` is the one in
/// force just before `from`, so that a match skipped at that very instant is seen.
fn when_first_reached(
    pattern: &Pattern,
    zone: &TimeZone,
    from: Timestamp,
    offset: Offset,
) -> Option<Timestamp> {
    let mut hit = pattern.first_from(from, offset)?;
    loop {
        let local = offset.to_datetime(hit);
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset: actual } if actual == offset => {
                return Some(hit);
            }
            AmbiguousOffset::Unambiguous { offset } => return offset.to_timestamp(local).ok(),
            AmbiguousOffset::Gap { after, .. } => {
                return next_change(zone, after.to_timestamp(local).ok()?);
            }
            AmbiguousOffset::Fold { before, after } => {
                let first_pass = before.to_timestamp(local).ok()?;
                if first_pass >= from {
                    return Some(first_pass);
                }
                // This is the second pass, and all of its matches have run.
                let repeat_ends =
                    next_change(zone, first_pass)?.checked_add(before.duration_since(after));
                hit = pattern.first_from(repeat_ends.ok()?, offset)?;
            }
        }
    }
}

fn next_change(zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
    Some(zone.following(after).next()?.timestamp())
}
