//! What becomes of a run that comes after another.

use crate::scheduler::model::{Need, RunState};

/// Where the earlier run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Earlier {
    Unfinished,
    /// And may yet be retried.
    Failed,
    Succeeded,
    /// Cancelled, discarded, or removed with its job.
    Gone,
}

impl From<RunState> for Earlier {
    fn from(state: RunState) -> Self {
        match state {
            RunState::Succeeded => Self::Succeeded,
            RunState::Failed => Self::Failed,
            RunState::Cancelled => Self::Gone,
            _ => Self::Unfinished,
        }
    }
}

/// What that means for the later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dependency {
    Pending,
    /// Until the earlier run is retried or discarded.
    Held,
    /// For good, even if the earlier run is retried.
    Met,
    /// The later run is cancelled.
    Broken,
}

pub(crate) fn judge(need: Need, earlier: Earlier) -> Dependency {
    match (need, earlier) {
        (_, Earlier::Unfinished) => Dependency::Pending,
        (Need::Success, Earlier::Failed) => Dependency::Held,
        (Need::Success, Earlier::Gone) => Dependency::Broken,
        _ => Dependency::Met,
    }
}

#[cfg(test)]
mod tests {
    use super::Dependency::{Broken, Held, Met, Pending};
    use super::Earlier::{Failed, Gone, Succeeded, Unfinished};
    use super::*;

    #[test]
    fn every_ending_has_a_rule() {
        for (need, expected) in [
            (Need::Success, [Pending, Held, Met, Broken]),
            (Need::AnyEnding, [Pending, Met, Met, Met]),
            (Need::Vacancy, [Pending, Met, Met, Met]),
        ] {
            let all = [Unfinished, Failed, Succeeded, Gone];
            assert_eq!(all.map(|earlier| judge(need, earlier)), expected);
        }
    }
}
