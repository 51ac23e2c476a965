//! What a request does to the unfinished runs that have its unique key.

use std::time::Duration;

use jiff::Timestamp;

use super::request::{due, time_of};
use crate::scheduler::model::{Effect, JobSettings, Run, RunId, RunRequest, RunState};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Merge {
    /// The request makes a new run, which waits for these runs to end.
    New(Vec<RunId>),
    /// The request is merged into this existing run.
    Into(RunId),
}

pub(crate) fn merge<'a>(runs: impl Iterator<Item = &'a Run> + Clone) -> Merge {
    let has_never_begun = |run: &&Run| !run.has_begun && run.state != RunState::Running;
    let waiting = runs.clone().filter(has_never_begun).map(|run| run.id).max();
    waiting.map_or_else(|| Merge::New(runs.map(|run| run.id).collect()), Merge::Into)
}

/// The oldest unfinished run with the same unique key that `failed` could overlap if it were retried.
/// Runs that wait for `failed` do not count: those in its ordered partition, and its dependents.
pub(crate) fn rival<'a>(
    failed: &Run,
    job: &JobSettings,
    runs: impl Iterator<Item = &'a Run>,
    comes_after: impl Fn(RunId) -> bool,
) -> Option<RunId> {
    let is_in_order = job.ordered_per_partition && failed.partition.is_some();
    let waits =
        |run: &&Run| (is_in_order && run.partition == failed.partition) || comes_after(run.id);
    runs.filter(|run| !waits(run)).map(|run| run.id).min()
}

/// Reschedules the run to the request's time. `waited` is the time since the run was first requested.
pub(crate) fn replace(
    run: &mut Run,
    request: &RunRequest,
    waited: Duration,
    now: Timestamp,
) -> Effect {
    let due = due(request, waited, now);
    run.scheduled_at = time_of(due, now);
    match run.state {
        RunState::Blocked => Effect::Block,
        // An operator has forced the run, so it stays ready.
        _ if run.is_forced => run.queue(),
        _ => run.wait(due, now),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::model::RunState::{Blocked, Ready, Running, Scheduled};

    fn run(number: u64, state: RunState, has_begun: bool) -> Run {
        let new = Run::new(RunId::stored(number), Default::default(), Timestamp::MIN);
        Run {
            state,
            has_begun,
            ..new
        }
    }

    #[test]
    fn only_a_run_that_has_never_begun_counts() {
        let [one, two] = [1, 2].map(RunId::stored);
        for (runs, expected) in [
            (vec![], Merge::New(vec![])),
            (vec![run(1, Scheduled, false)], Merge::Into(one)),
            (vec![run(1, Running, false)], Merge::New(vec![one])),
            (vec![run(1, Scheduled, true)], Merge::New(vec![one])),
            (
                vec![run(1, Ready, false), run(2, Blocked, false)],
                Merge::Into(two),
            ),
        ] {
            assert_eq!(merge(runs.iter()), expected);
        }
    }

    #[test]
    fn a_debounce_moves_on_until_its_wait_is_up() {
        let seconds = Duration::from_secs;
        let request = RunRequest::new("a").delay(seconds(5)).max_wait(seconds(60));
        for (state, waited, expected) in [
            (Ready, 0, (Scheduled, 5)),
            (Scheduled, 58, (Scheduled, 2)),
            (Scheduled, 61, (Ready, 0)),
            (Blocked, 0, (Blocked, 5)),
        ] {
            let mut run = run(1, state, false);
            replace(&mut run, &request, seconds(waited), Timestamp::UNIX_EPOCH);
            assert_eq!((run.state, run.scheduled_at.as_second()), expected);
        }
    }
}
