//! The start times and progress of this node's runs, which the database may not have yet.

use foldhash::HashMap;
use jiff::Timestamp;

use crate::scheduler::model::{Progress, RunState};
use crate::scheduler::store::sql::tables::run::{ClaimSummary, RunRow, Status};

/// When a run began, or `None` if it has not, and its progress.
pub(super) type StartAndProgress = (Option<Timestamp>, Option<Progress>);

/// Keyed by run id and node id.
pub(crate) struct Starts(pub(super) HashMap<(i64, Option<i64>), StartAndProgress>);

impl Starts {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has(&self, row: &RunRow) -> bool {
        self.0.contains_key(&(row.id(), row.node()))
    }

    /// When the run's current attempt began, on any node.
    pub(crate) fn of(&self, row: &RunRow) -> Option<Timestamp> {
        let (claim, own) = (row.claim?, self.0.get(&(row.id(), row.node())));
        own.map_or(claim.has_begun.then_some(claim.since), |start| start.0)
    }

    /// Whether the run's current attempt has begun, on any node.
    pub(crate) fn has_begun(&self, claim: &ClaimSummary) -> bool {
        let own = self.0.get(&(claim.run, Some(claim.node)));
        own.map_or(claim.status == Status::Running, |start| start.0.is_some())
    }

    pub(crate) fn progress(&self, row: &RunRow) -> Option<Progress> {
        self.0.get(&(row.id(), row.node()))?.1
    }

    /// The state that listings show for a run: a claimed run is ready until it begins.
    pub(crate) fn state(&self, row: &RunRow) -> RunState {
        match row.claim {
            Some(_) if self.of(row).is_none() => RunState::Ready,
            _ => row.run.state,
        }
    }
}
