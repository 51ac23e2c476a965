//! What this node knows of its own runs before the database does.

use foldhash::HashMap;
use jiff::Timestamp;

use crate::scheduler::model::{Progress, RunState};
use crate::scheduler::store::sql::tables::run::RunRow;

/// When a run began, or `None` if it has not, and how far it has come.
pub(super) type StartAndProgress = (Option<Timestamp>, Option<Progress>);

/// By run and node.
pub(crate) struct Starts(pub(super) HashMap<(i64, Option<i64>), StartAndProgress>);

impl Starts {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has(&self, row: &RunRow) -> bool {
        self.0.contains_key(&(row.id(), row.node()))
    }

    /// When the attempt under way began, on whichever node.
    pub(crate) fn of(&self, row: &RunRow) -> Option<Timestamp> {
        let (claim, own) = (row.claim?, self.0.get(&(row.id(), row.node())));
        own.map_or(claim.has_begun.then_some(claim.since), |start| start.0)
    }

    pub(crate) fn progress(&self, row: &RunRow) -> Option<Progress> {
        self.0.get(&(row.id(), row.node()))?.1
    }

    /// The state that a run is listed in.
    pub(crate) fn state(&self, row: &RunRow) -> RunState {
        match row.claim {
            Some(_) if self.of(row).is_none() => RunState::Ready,
            _ => row.run.state,
        }
    }
}
