//! Turns a trigger's due ticks into runs, and applies the overlap policy to them.

use jiff::Timestamp;

use super::ticks::{AfterTick, Ticks};
use crate::scheduler::model::{
    Due, Effect, MAX_BACKLOG, Overlap, Run, RunId, Tick, Timing, TriggerSettings,
};

/// A trigger that is due. Its *series* is those of its runs that must go one at a time.
pub(crate) struct DueTrigger<'a> {
    /// The store's id for the trigger.
    pub(crate) id: u64,
    pub(crate) timing: &'a Timing,
    pub(crate) settings: &'a TriggerSettings,
    pub(crate) overlap: Overlap,
    /// How many runs of its series have not finished.
    pub(crate) unfinished: usize,
}

/// What a trigger has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TriggerProgress {
    /// The last tick that it made a run for.
    pub(crate) previous: Option<Timestamp>,
    /// How many runs it has made on its present schedule.
    pub(crate) fired: u32,
    /// Whether its last tick was skipped.
    pub(crate) is_skipping: bool,
}

impl TriggerProgress {
    pub(crate) fn remaining(&self, times: Option<u32>) -> Option<u32> {
        Some(times?.saturating_sub(self.fired))
    }
}

/// What a store has to do for a due trigger.
#[derive(Debug)]
pub(crate) enum Fired {
    /// Give this run an id, and add it.
    Run(Run, Effect),
    /// Cancel the unfinished runs of the series, other than the one just added.
    ReplaceEarlier,
    Skipped {
        tick: Timestamp,
        is_first: bool,
    },
    Misfired {
        since: Timestamp,
        runs: usize,
    },
}

/// Passes the ticks' effects to `effects` in order. Stops early if the trigger makes its last run.
pub(crate) fn fire(
    trigger: &DueTrigger<'_>,
    progress: &mut TriggerProgress,
    ticks: &Ticks,
    mut effects: impl FnMut(Fired),
) -> AfterTick {
    if let Some(since) = ticks.missed_since {
        let runs = ticks.to_run.len();
        effects(Fired::Misfired { since, runs });
    }
    let (mut unfinished, mut catching_up) = (trigger.unfinished, false);
    for &tick in &ticks.to_run {
        let placement = place(trigger, unfinished, catching_up);
        catching_up = placement.is_some();
        let is_first = !std::mem::replace(&mut progress.is_skipping, placement.is_none());
        let Some(placement) = placement else {
            effects(Fired::Skipped { tick, is_first });
            continue;
        };
        effects(make_run(trigger, tick, placement));
        unfinished += 1;
        if placement == Placement::Instead {
            effects(Fired::ReplaceEarlier);
            // The run that is interrupted may take a while to end.
            unfinished = 2;
        }
        progress.previous = Some(tick);
        progress.fired = progress.fired.saturating_add(1);
        if progress.remaining(trigger.settings.times) == Some(0) {
            return AfterTick::Ends;
        }
    }
    ticks.then
}

/// Where a tick's run goes, relative to the trigger's series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Placement {
    /// Outside the series, so that no later tick waits for it.
    Beside,
    First,
    Behind,
    /// Behind the series' earlier runs, which are cancelled to make way for it.
    Instead,
}

/// Returns `None` if the tick is skipped. `catching_up` means that the previous tick of this firing made
/// a run too, which happens only when the misfire policy asks for both.
fn place(trigger: &DueTrigger<'_>, unfinished: usize, catching_up: bool) -> Option<Placement> {
    let waits_for_run = trigger.timing.waits_for_run();
    Some(match trigger.overlap {
        _ if trigger.timing.is_one_shot() => Placement::Beside,
        Overlap::Allow if !waits_for_run => Placement::Beside,
        _ if unfinished == 0 => Placement::First,
        _ if unfinished > MAX_BACKLOG as usize => return None,
        _ if catching_up || waits_for_run => Placement::Behind,
        Overlap::Queue | Overlap::Allow => Placement::Behind,
        Overlap::Replace => Placement::Instead,
        Overlap::Skip => return None,
    })
}

fn make_run(trigger: &DueTrigger<'_>, tick: Timestamp, placement: Placement) -> Fired {
    let mut run = Run::new(RunId::stored(0), trigger.settings.priority, tick);
    run.tick = Some(Tick {
        trigger: trigger.settings.name.clone(),
        recurs: !trigger.timing.is_one_shot(),
        series: (placement != Placement::Beside).then_some(trigger.id),
    });
    let effect = match placement {
        Placement::Beside | Placement::First => {
            run.wait(Due::After(trigger.settings.draw_jitter()), tick)
        }
        Placement::Behind | Placement::Instead => run.block(),
    };
    Fired::Run(run, effect)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::scheduler::model::Trigger;

    #[test]
    fn two_ticks_are_placed_by_the_overlap_policy() {
        use Overlap::{Allow, Queue, Replace, Skip};
        let every = || Trigger::every(Duration::from_secs(1));
        for (trigger, overlap, unfinished, expected) in [
            (every(), Skip, 0, "ready blocked"),
            (every(), Skip, 1, "warn skip"),
            (every(), Queue, 1, "blocked blocked"),
            (every(), Queue, 1000, "blocked warn"),
            (every(), Allow, 1, "ready ready"),
            (every(), Replace, 1, "blocked replace blocked"),
            (every().times(1), Allow, 0, "ready"),
            (
                every().jitter(Duration::MAX / 2),
                Skip,
                0,
                "scheduled blocked",
            ),
            (Trigger::now(), Skip, 1, "ready ready"),
        ] {
            let due = DueTrigger {
                id: 1,
                timing: &trigger.timing,
                settings: &trigger.settings,
                overlap,
                unfinished,
            };
            let ticks = Ticks {
                to_run: vec![Timestamp::UNIX_EPOCH; 2],
                missed_since: None,
                then: AfterTick::WaitsForRun,
            };
            let mut effects = Vec::new();
            let then = fire(&due, &mut TriggerProgress::default(), &ticks, |fired| {
                effects.push(match fired {
                    Fired::Run(run, _) => run.state.to_string(),
                    Fired::Skipped { is_first: true, .. } => "warn".into(),
                    Fired::Skipped { .. } => "skip".into(),
                    Fired::ReplaceEarlier => "replace".into(),
                    Fired::Misfired { .. } => "misfire".into(),
                });
            });
            assert_eq!(effects.join(" "), expected, "{overlap:?} {unfinished}");
            assert_eq!(then == AfterTick::Ends, trigger.settings.times.is_some());
        }
    }
}
