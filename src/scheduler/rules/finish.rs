//! What follows when an attempt has ended.

use std::time::Duration;

use jiff::Timestamp;

use crate::scheduler::model::RunState::{Blocked, Cancelled, Failed, Succeeded};
use crate::scheduler::model::{
    AttemptResult, Cancellation, Due, Effect, JobSettings, Outcome, Run, RunState, Snooze,
    StopReason,
};

/// A run fails for good once its node has died this many times during one attempt.
const MAX_CRASHES: u32 = 10;

/// How the job's code exited.
#[derive(Debug)]
pub(crate) enum Exit {
    Ok,
    Error(String, ErrorKind),
    Snoozed(Snooze),
    Vetoed,
    /// The job's future was dropped, because it was still pending at its deadline.
    Dropped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    Ordinary,
    /// The job returned `Cancelled`.
    GaveUp,
    NoRetry,
    Panic,
}

/// The outcome of an attempt, and the wait before a retry if there is to be one.
pub(crate) fn judge(
    exit: Exit,
    stopped: Option<StopReason>,
    job: &JobSettings,
    attempt: u32,
) -> (Outcome, Option<Duration>) {
    use ErrorKind::{GaveUp, NoRetry, Ordinary};
    let retry = || job.retry.delay_after(attempt);
    match (exit, stopped) {
        (Exit::Vetoed, _) => (Outcome::Vetoed, None),
        (_, Some(StopReason::Timeout)) => (Outcome::TimedOut, retry()),
        (_, Some(StopReason::Interrupt)) => (Outcome::Interrupted, None),
        (Exit::Ok, _) => (Outcome::Succeeded, None),
        (Exit::Snoozed(snooze), _) => (Outcome::Snoozed, Some(snooze.wait)),
        (Exit::Dropped, _) | (Exit::Error(_, GaveUp), Some(_)) => (Outcome::Cancelled, None),
        // Shutdown closes pools and kills child processes, so this error may not be the run's fault.
        (Exit::Error(_, Ordinary), Some(_)) if !job.at_most_once => (Outcome::Cancelled, None),
        (Exit::Error(text, NoRetry), _) => (Outcome::Failed(text), None),
        (Exit::Error(text, _), _) => (Outcome::Failed(text), retry()),
    }
}

/// Applies an attempt's result to its run. `job` is `None` if the job has been removed.
///
/// A success is always recorded as a success, so a store need not look anything up to apply one.
pub(crate) fn finish(
    run: &mut Run,
    job: Option<&JobSettings>,
    result: &AttemptResult,
    now: impl FnOnce() -> Timestamp,
) -> Effect {
    let at_most_once = job.is_some_and(|job| job.at_most_once);
    let is_unwanted = job.is_none() || run.cancellation.is_some();
    let unwanted = |run: &mut Run| match run.cancellation {
        Some(_) => run.end(Cancelled, Outcome::Interrupted),
        None => run.end(Cancelled, Outcome::Cancelled),
    };
    run.has_begun |= !matches!(result, AttemptResult::NotBegun);
    let ending = match result {
        AttemptResult::Ended(ending) => ending,
        _ if is_unwanted => return unwanted(run),
        AttemptResult::NotBegun => return run.queue(),
        AttemptResult::Lost => return after_crash(run, at_most_once),
    };
    run.is_forced = false;
    match (ending.outcome.clone(), ending.retry_in) {
        (Outcome::Succeeded, _) => run.end(Succeeded, Outcome::Succeeded),
        (outcome @ (Outcome::Vetoed | Outcome::Interrupted), _) => run.end(Cancelled, outcome),
        (Outcome::Cancelled | Outcome::Snoozed, _) if is_unwanted => unwanted(run),
        (Outcome::Cancelled, _) if !at_most_once => run.queue(),
        _ if run.cancellation == Some(Cancellation::Caller) => unwanted(run),
        (outcome, Some(delay)) if !is_unwanted => {
            let charge = u32::from(outcome != Outcome::Snoozed);
            (run.attempt, run.crashes) = (run.attempt.saturating_add(charge), 0);
            run.wait(Due::After(delay), now())
        }
        (outcome, _) => run.end(Failed, outcome),
    }
}

fn after_crash(run: &mut Run, at_most_once: bool) -> Effect {
    (run.crashes, run.is_forced) = (run.crashes + 1, false);
    let why = if at_most_once {
        "its node died, and it runs at most once".into()
    } else if run.crashes >= MAX_CRASHES {
        format!("its node died {MAX_CRASHES} times while it had it")
    } else {
        return run.queue();
    };
    run.end(Failed, Outcome::Failed(why))
}

/// Whether the run has failed for crashing too many nodes. It may also have caused the crashes that
/// were counted against other suspects, so their counts are reset.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) fn clears_suspects(run: &Run) -> bool {
    run.crashes >= MAX_CRASHES
}

/// Whether a finished run can still be looked up. Successful ticks are kept only in their job's history,
/// so that a trigger with a short interval does not evict the runs that callers have handles to.
pub(crate) fn is_kept(run: &Run, has_job: bool) -> bool {
    has_job && (run.tick.is_none() || run.state != Succeeded)
}

/// What happens in a trigger's series of runs when one of them has finished.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum FollowUp {
    /// Make the series' oldest unfinished run ready.
    Unblock,
    /// Give the trigger its next tick, if it was waiting for its run.
    Rearm,
    Nothing,
}

/// `oldest` is the state of the series' oldest unfinished run.
pub(crate) fn follow_up(oldest: Option<RunState>) -> FollowUp {
    match oldest {
        Some(Blocked) => FollowUp::Unblock,
        Some(_) => FollowUp::Nothing,
        None => FollowUp::Rearm,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::retry::Retry;
    use crate::scheduler::model::{Ending, RunId};

    fn job(at_most_once: bool) -> JobSettings {
        JobSettings {
            at_most_once,
            retry: Retry::times(1),
            ..JobSettings::default()
        }
    }

    #[test]
    fn an_error_at_shutdown_is_a_cut_off_unless_it_says_more() {
        use ErrorKind::{GaveUp, NoRetry, Ordinary, Panic};
        use StopReason::{Interrupt, Shutdown, Timeout};
        for (kind, stopped, at_most_once, expected) in [
            (Ordinary, None, false, ("failed: no", true)),
            (GaveUp, None, false, ("failed: no", true)),
            (NoRetry, None, false, ("failed: no", false)),
            (Ordinary, Some(Shutdown), false, ("cancelled", false)),
            (GaveUp, Some(Shutdown), true, ("cancelled", false)),
            (Ordinary, Some(Shutdown), true, ("failed: no", true)),
            (NoRetry, Some(Shutdown), false, ("failed: no", false)),
            (Panic, Some(Shutdown), false, ("failed: no", true)),
            (GaveUp, Some(Timeout), false, ("timed out", true)),
            (Ordinary, Some(Interrupt), false, ("interrupted", false)),
        ] {
            let exit = Exit::Error("no".into(), kind);
            let (outcome, retry) = judge(exit, stopped, &job(at_most_once), 1);
            assert_eq!((&*outcome.to_string(), retry.is_some()), expected);
        }
    }

    #[test]
    fn each_result_moves_a_run_by_what_is_wanted_of_it() {
        use AttemptResult::{Lost, NotBegun};
        let now = Timestamp::UNIX_EPOCH;
        let ended = |outcome, retry_in| {
            let bare = Ending::bare(outcome, now);
            AttemptResult::Ended(Ending { retry_in, ..bare })
        };
        let (usual, once, soon) = (job(false), job(true), Some(Duration::from_secs(1)));
        let cases = [
            (Some(&usual), None),
            (Some(&once), None),
            (Some(&usual), Some(Cancellation::Caller)),
            (Some(&usual), Some(Cancellation::NextTick)),
            (None, None),
        ];
        for (result, expected) in [
            (ended(Outcome::Succeeded, None), "SSSSS"),
            (ended(Outcome::TimedOut, soon), "wwCFF"),
            (ended(Outcome::TimedOut, None), "FFCFF"),
            (ended(Outcome::Vetoed, None), "CCCCC"),
            (ended(Outcome::Cancelled, None), "rFCCC"),
            (ended(Outcome::Snoozed, soon), "zzCCC"),
            (NotBegun, "rrCCC"),
            (Lost, "rFCCC"),
        ] {
            let states = cases.map(|(job, cancellation)| {
                let mut run = Run::new(RunId::stored(1), Default::default(), now);
                run.cancellation = cancellation;
                finish(&mut run, job, &result, || now);
                assert_eq!(run.has_begun, !matches!(result, NotBegun));
                match run.state {
                    Succeeded => 'S',
                    Failed => 'F',
                    Cancelled => 'C',
                    RunState::Ready => 'r',
                    _ if run.attempt == 2 => 'w',
                    _ => 'z',
                }
            });
            assert_eq!(String::from_iter(states), expected, "{result:?}");
        }
    }
}
