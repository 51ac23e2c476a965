//! Commands on a run, from a caller or from the next tick: cancel, reschedule, force, retry, discard.

use jiff::Timestamp;

use crate::scheduler::model::RunState::{Cancelled, Failed, Ready, Running, Scheduled};
use crate::scheduler::model::{Cancellation, Due, Effect, Outcome, Run};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    Cancel(Cancellation),
    Reschedule(Timestamp),
    /// Makes the run ready now, even if its job is paused.
    Force,
    Retry,
    Discard,
}

/// Returns `None`, and leaves the run unchanged, if its state does not allow the command.
pub(crate) fn apply(run: &mut Run, command: Command, now: Timestamp) -> Option<Effect> {
    Some(match (command, run.state) {
        (Command::Cancel(by), _) => return cancel(run, by),
        (Command::Reschedule(time), Scheduled | Ready) => {
            run.is_forced = false;
            // A tick's run keeps the tick's time as its `scheduled_at`.
            if run.tick.is_none() {
                run.scheduled_at = time;
            }
            run.wait(Due::At(time), now)
        }
        (Command::Force, Scheduled | Ready) => {
            run.is_forced = true;
            run.queue()
        }
        (Command::Retry, Failed) => {
            (run.attempt, run.crashes, run.cancellation) = (1, 0, None);
            // The trigger has moved on to later ticks, so the run leaves the trigger's series.
            run.tick.iter_mut().for_each(|tick| tick.series = None);
            run.queue()
        }
        (Command::Discard, Failed) => Effect::Delete,
        _ => return None,
    })
}

pub(crate) fn cancel(run: &mut Run, by: Cancellation) -> Option<Effect> {
    Some(match (run.state, by) {
        (state, _) if state.is_finished() => return None,
        (Running, _) => {
            run.cancellation.get_or_insert(by);
            Effect::Interrupt
        }
        (_, Cancellation::Caller) => run.end(Cancelled, Outcome::Cancelled),
        (_, Cancellation::NextTick) => run.end(Cancelled, Outcome::Interrupted),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::model::RunId;
    use crate::scheduler::model::RunState::{Blocked, Succeeded};

    #[test]
    fn each_command_works_in_its_own_states() {
        let now = Timestamp::UNIX_EPOCH;
        let states = [
            Scheduled, Blocked, Ready, Running, Succeeded, Failed, Cancelled,
        ];
        for (command, expected) in [
            (
                Command::Cancel(Cancellation::Caller),
                "cancelled cancelled cancelled running - - -",
            ),
            (
                Command::Reschedule(Timestamp::MAX),
                "scheduled - scheduled - - - -",
            ),
            (Command::Reschedule(now), "ready - ready - - - -"),
            (Command::Force, "ready - ready - - - -"),
            (Command::Retry, "- - - - - ready -"),
            (Command::Discard, "- - - - - failed -"),
        ] {
            let after = states.map(|state| {
                let mut run = Run::new(RunId::stored(1), Default::default(), now);
                run.state = state;
                let before = run.clone();
                let effect = apply(&mut run, command, now);
                assert!(effect.is_some() || run == before);
                effect.map_or("-".into(), |_| run.state.to_string())
            });
            assert_eq!(after.join(" "), expected, "{command:?}");
        }
    }
}
