//! Which ticks of a due trigger run.

use jiff::{SignedDuration, Timestamp};

use crate::scheduler::model::{Cursor, MICROSECOND, Misfire, Timing};

/// A tick that is noticed later than this was missed.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(5);

/// What became of the ticks from a trigger's next time up to now.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Ticks {
    /// The ticks to run, oldest first.
    pub(crate) to_run: Vec<Timestamp>,
    /// The first tick that was missed, if any was.
    pub(crate) missed_since: Option<Timestamp>,
    pub(crate) then: AfterTick,
}

/// What a trigger does after it has fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AfterTick {
    TicksAt(Timestamp),
    /// The next tick is set when the run ends, by [`Timing::tick_after_run`].
    WaitsForRun,
    Ends,
}

impl From<Option<Timestamp>> for AfterTick {
    fn from(next: Option<Timestamp>) -> Self {
        next.map_or(Self::Ends, Self::TicksAt)
    }
}

/// Decides which ticks run, for a trigger whose `cursor.next` is not after `now`. `resumed_at` is when
/// the trigger was last resumed from a pause.
pub(crate) fn due(
    timing: &Timing,
    mut cursor: Cursor,
    mut misfire: Misfire,
    resumed_at: Option<Timestamp>,
    now: Timestamp,
) -> Ticks {
    match resumed_at.filter(|&resumed_at| cursor.next <= resumed_at) {
        Some(_) if timing.is_one_shot() => misfire = Misfire::RunOnce,
        Some(resumed_at) if !matches!(misfire, Misfire::RunAll { .. }) => {
            let next = match timing.waits_for_run() {
                true => timing.tick_after_run(resumed_at),
                false => timing.tick_after(cursor.anchor, resumed_at),
            };
            match next {
                Some(next) if next <= now => cursor.next = next,
                _ => return Ticks::none(next),
            }
        }
        _ => {}
    }
    let following = |tick| match timing.waits_for_run() {
        true => None,
        false => timing.tick_after(cursor.anchor, tick),
    };
    let is_fresh = |tick: Timestamp| tick.duration_until(now) < TOLERANCE;
    let (latest, next) = latest_tick(cursor.next, now, following);
    let mut to_run = vec![latest];
    match misfire {
        Misfire::Skip if !is_fresh(latest) => to_run.clear(),
        Misfire::Skip | Misfire::RunOnce => {}
        Misfire::RunAll { cap } => {
            let mut oldest = latest;
            while oldest > cursor.next && to_run.len() < cap as usize {
                let before = oldest.checked_sub(MICROSECOND).unwrap_or(cursor.next);
                oldest = latest_tick(cursor.next, before, following).0;
                to_run.push(oldest);
            }
            to_run.reverse();
        }
    }
    let then = match (timing.waits_for_run(), to_run.is_empty()) {
        (true, true) => timing.tick_after_run(now).into(),
        (true, false) => AfterTick::WaitsForRun,
        (false, _) => next.into(),
    };
    Ticks {
        to_run,
        missed_since: (latest != cursor.next || !is_fresh(latest)).then_some(cursor.next),
        then,
    }
}

impl Ticks {
    fn none(next: Option<Timestamp>) -> Self {
        Self {
            to_run: Vec::new(),
            missed_since: None,
            then: next.into(),
        }
    }
}

/// Corrects a stored next time for the current time zone rules, which may have changed since it was
/// computed. The time moves to the nearest tick, so a daily job still runs once on that day. If
/// it moves back past several, it skips none that is after `now`. It never moves to before the first
/// tick of the schedule as it was armed.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) fn recheck(
    timing: &Timing,
    cursor: Cursor,
    armed_at: Timestamp,
    previous: Option<Timestamp>,
    now: Timestamp,
) -> Option<Timestamp> {
    /// The greatest difference between two time zones.
    const FURTHEST: SignedDuration = SignedDuration::from_hours(26);
    let stored = cursor.next;
    if !timing.follows_local_time() {
        return Some(stored);
    }
    let following = |tick| timing.tick_after(cursor.anchor, tick);
    let after = following(stored.checked_sub(MICROSECOND).ok()?);
    if after == Some(stored) {
        return after;
    }
    let reach = after.map_or(FURTHEST, |after| stored.duration_until(after).min(FURTHEST));
    let floor = stored.checked_sub(reach + MICROSECOND).ok()?;
    let before = following(previous.map_or(floor, |previous| previous.max(floor)));
    let Some(before) = before.filter(|&tick| tick < stored) else {
        return after;
    };
    let (nearest, _) = latest_tick(before, stored.min(now), following);
    Some(nearest.max(timing.arm(armed_at)?.next))
}

/// The last tick from `first` up to `until`, and the tick after it. Uses bisection, because a long
/// outage can miss millions of ticks.
fn latest_tick(
    first: Timestamp,
    mut until: Timestamp,
    following: impl Fn(Timestamp) -> Option<Timestamp>,
) -> (Timestamp, Option<Timestamp>) {
    let mut latest = first;
    loop {
        match following(latest) {
            Some(next) if next <= until => latest = next,
            next => return (latest, next),
        }
        let middle = latest.as_microsecond().midpoint(until.as_microsecond());
        let middle = Timestamp::from_microsecond(middle).unwrap_or(latest);
        match following(middle) {
            Some(next) if next <= until => latest = next,
            _ => until = middle,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::scheduler::model::Trigger;

    fn at(second: i64) -> Timestamp {
        Timestamp::constant(second, 0)
    }

    #[test]
    fn missed_ticks_follow_the_policy_and_paused_ones_are_skipped() {
        use Misfire::{RunOnce, Skip};
        let (ten, all) = (Duration::from_secs(10), Misfire::RunAll { cap: 2 });
        let [every, delay, once] = [Trigger::every, Trigger::fixed_delay, Trigger::after];
        for (trigger, misfire, resumed_at, to_run, then) in [
            (every, RunOnce, None, &[30][..], AfterTick::TicksAt(at(40))),
            (every, Skip, None, &[], AfterTick::TicksAt(at(40))),
            (every, all, None, &[20, 30], AfterTick::TicksAt(at(40))),
            (every, RunOnce, Some(9), &[30], AfterTick::TicksAt(at(40))),
            (every, RunOnce, Some(25), &[30], AfterTick::TicksAt(at(40))),
            (every, RunOnce, Some(30), &[], AfterTick::TicksAt(at(40))),
            (every, all, Some(36), &[20, 30], AfterTick::TicksAt(at(40))),
            (delay, RunOnce, None, &[10], AfterTick::WaitsForRun),
            (delay, RunOnce, Some(35), &[], AfterTick::TicksAt(at(45))),
            (once, Skip, None, &[], AfterTick::Ends),
            (once, Skip, Some(36), &[10], AfterTick::Ends),
        ] {
            let timing = trigger(ten).timing;
            let cursor = timing.arm(at(0)).unwrap();
            let ticks = due(&timing, cursor, misfire, resumed_at.map(at), at(36));
            let seconds = Vec::from_iter(ticks.to_run.iter().map(|tick| tick.as_second()));
            assert_eq!((&*seconds, ticks.then), (to_run, then), "{timing}");
        }
    }

    #[test]
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    fn a_time_stored_under_other_zone_rules_moves_to_the_nearest_tick() {
        let hour = |hour: i64| at(hour * 3600);
        for (expression, stored, previous, expected) in [
            ("0 9 * * *", 33, 9, 33),
            ("0 9 * * *", 32, 8, 33),
            ("0 9 * * *", 34, 10, 33),
            ("0 9 * * *", 45, 21, 33),
            ("0 9 * * *", 34, 33, 57),
            ("0 * * * *", 34, 33, 34),
            ("0 9,10 * * *", 36, 13, 33),
        ] {
            let trigger = Trigger::cron(expression).unwrap();
            let timing = trigger.timezone(jiff::tz::TimeZone::UTC).timing;
            let (anchor, next) = (at(0), hour(stored));
            let now = hour(previous);
            let moved = recheck(&timing, Cursor { anchor, next }, at(0), Some(now), now);
            assert_eq!(moved, Some(hour(expected)), "{expression} {stored}");
        }
    }
}
