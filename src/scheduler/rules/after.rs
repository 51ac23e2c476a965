//! Dependencies: what an earlier run's state means for a later run that depends on it.

use crate::scheduler::model::{Need, RunId, RunRequest, RunState};

/// An earlier run that a later run depends on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Predecessor {
    pub(crate) id: RunId,
    pub(crate) need: Need,
    /// Whether the later run is given its result.
    pub(crate) gives_result: bool,
}

/// A request's predecessors, lowest id first: the runs that it names, and the runs with its unique key.
/// A tick passes on no result, since a tick that succeeds is not kept.
pub(crate) fn predecessors(
    request: &RunRequest,
    same_key: Vec<RunId>,
    is_tick: impl Fn(RunId) -> bool,
) -> Vec<Predecessor> {
    let named = (request.after.iter()).map(|(&id, &need)| (id, need, !is_tick(id)));
    let others = same_key
        .into_iter()
        .filter(|id| !request.after.contains_key(id));
    let all = named.chain(others.map(|id| (id, Need::AnyEnding, false)));
    let mut all = Vec::from_iter(all.map(|(id, need, gives_result)| Predecessor {
        id,
        need,
        gives_result,
    }));
    all.sort_by_key(|it| it.id);
    all
}

/// The state of the earlier run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PredecessorState {
    Unfinished,
    /// Failed and then retried, before the failure was applied to the later run.
    #[cfg_attr(
        not(any(feature = "sqlite", feature = "postgres", test)),
        expect(dead_code)
    )]
    Retried,
    /// Failed, but may still be retried.
    Failed,
    Succeeded,
    /// Cancelled, discarded, or removed with its job.
    Gone,
}

impl From<RunState> for PredecessorState {
    fn from(state: RunState) -> Self {
        match state {
            RunState::Succeeded => Self::Succeeded,
            RunState::Failed => Self::Failed,
            RunState::Cancelled => Self::Gone,
            _ => Self::Unfinished,
        }
    }
}

/// What the earlier run's state means for the later run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dependency {
    Pending,
    /// The later run waits until the failed earlier run is retried or discarded.
    Held,
    /// Met permanently, even if the earlier run is retried.
    Met,
    /// The later run is cancelled.
    Broken,
}

pub(crate) fn judge(need: Need, earlier: PredecessorState) -> Dependency {
    match (need, earlier) {
        (_, PredecessorState::Unfinished) | (Need::Success, PredecessorState::Retried) => {
            Dependency::Pending
        }
        (Need::Success, PredecessorState::Failed) => Dependency::Held,
        (Need::Success, PredecessorState::Gone) => Dependency::Broken,
        _ => Dependency::Met,
    }
}

#[cfg(test)]
mod tests {
    use super::Dependency::{Broken, Held, Met, Pending};
    use super::PredecessorState::{Failed, Gone, Retried, Succeeded, Unfinished};
    use super::*;

    #[test]
    fn every_ending_has_a_rule() {
        for (need, expected) in [
            (Need::Success, [Pending, Pending, Held, Met, Broken]),
            (Need::AnyEnding, [Pending, Met, Met, Met, Met]),
        ] {
            let all = [Unfinished, Retried, Failed, Succeeded, Gone];
            assert_eq!(all.map(|earlier| judge(need, earlier)), expected);
        }
    }
}
