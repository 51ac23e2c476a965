//! What a due trigger does: which ticks run, and how they stand to the runs before them.
//! Every store decides with these functions.

use jiff::{SignedDuration, Timestamp};

use super::timing::{Cursor, MICROSECOND, Timing};
use crate::scheduler::job::policy::{MAX_BACKLOG, Misfire, Overlap};

/// A tick that is noticed later than this was missed.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(5);

/// What became of the ticks from a trigger's next time up to now.
#[derive(Debug)]
pub(crate) struct Due {
    /// The ticks to run, oldest first.
    pub(crate) ticks: Vec<Timestamp>,
    /// The first tick that was missed, if any was.
    pub(crate) missed_since: Option<Timestamp>,
    pub(crate) then: Then,
}

/// What a trigger does after it has fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Then {
    TicksAt(Timestamp),
    /// Its next tick is [`Timing::tick_after_run`].
    WaitsForRun,
    Ends,
}

impl From<Option<Timestamp>> for Then {
    fn from(next: Option<Timestamp>) -> Self {
        next.map_or(Self::Ends, Self::TicksAt)
    }
}

/// Fires a trigger whose `cursor.next` is not after `now`.
pub(crate) fn due(timing: &Timing, cursor: Cursor, misfire: Misfire, now: Timestamp) -> Due {
    let following = |tick| match timing.waits_for_run() {
        true => None,
        false => timing.tick_after(cursor.anchor, tick),
    };
    let is_fresh = |tick: Timestamp| tick.duration_until(now) < TOLERANCE;
    let (latest, next) = latest_tick(cursor.next, now, following);
    let mut ticks = vec![latest];
    match misfire {
        Misfire::Skip if !is_fresh(latest) => ticks.clear(),
        Misfire::Skip | Misfire::RunOnce => {}
        Misfire::RunAll { cap } => {
            let mut oldest = latest;
            while oldest > cursor.next && ticks.len() < cap as usize {
                let before = oldest.checked_sub(MICROSECOND).unwrap_or(cursor.next);
                oldest = latest_tick(cursor.next, before, following).0;
                ticks.push(oldest);
            }
            ticks.reverse();
        }
    }
    let then = match (timing.waits_for_run(), ticks.is_empty()) {
        (true, true) => timing.tick_after_run(now).into(),
        (true, false) => Then::WaitsForRun,
        (false, _) => next.into(),
    };
    Due {
        ticks,
        missed_since: (latest != cursor.next || !is_fresh(latest)).then_some(cursor.next),
        then,
    }
}

/// The last tick from `first` up to `until`, and the one after it. It bisects, because a long
/// outage can miss millions.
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

/// Where the run of a tick goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// It starts, and no later tick minds it.
    Beside,
    /// It starts, and is the run that later ticks find unfinished.
    First,
    /// It starts when the trigger's earlier runs have ended.
    Behind,
    /// Like `Behind`, but the earlier runs are interrupted or dropped.
    Instead,
    Skipped,
}

/// How a due trigger stands to the runs that it has made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backlog {
    pub(crate) overlap: Overlap,
    /// Its runs that have not ended, but for those placed [`Beside`](Placement::Beside).
    pub(crate) unfinished: usize,
    /// How many more runs it may make.
    pub(crate) remaining: Option<u32>,
}

impl Due {
    /// Calls `each` with the ticks in order, until the trigger has made its last run.
    pub(crate) fn place(
        &self,
        timing: &Timing,
        mut backlog: Backlog,
        mut each: impl FnMut(Timestamp, Placement),
    ) -> Then {
        let mut catching_up = false;
        for &tick in &self.ticks {
            let placement = place(timing, backlog, catching_up);
            each(tick, placement);
            catching_up = placement != Placement::Skipped;
            backlog.unfinished = match placement {
                Placement::Skipped => continue,
                // The run that is interrupted may take a while to end.
                Placement::Instead => 2,
                _ => backlog.unfinished + 1,
            };
            backlog.remaining = backlog.remaining.map(|runs| runs.saturating_sub(1));
            if backlog.remaining == Some(0) {
                return Then::Ends;
            }
        }
        self.then
    }
}

/// `catching_up` says that the run before it came from the same [`Due`], which a misfire policy
/// asked for in full.
fn place(timing: &Timing, backlog: Backlog, catching_up: bool) -> Placement {
    match backlog.overlap {
        _ if timing.is_one_shot() => Placement::Beside,
        Overlap::Allow if !timing.waits_for_run() => Placement::Beside,
        _ if backlog.unfinished == 0 => Placement::First,
        _ if backlog.unfinished > MAX_BACKLOG as usize => Placement::Skipped,
        _ if catching_up || timing.waits_for_run() => Placement::Behind,
        Overlap::Queue | Overlap::Allow => Placement::Behind,
        Overlap::Replace => Placement::Instead,
        Overlap::Skip => Placement::Skipped,
    }
}
