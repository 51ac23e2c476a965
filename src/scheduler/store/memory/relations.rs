//! The state that only some runs have: a unique key, dependencies and stored values.

use jiff::Timestamp;

use super::time::ClockKind;
use crate::scheduler::model::Values;
use crate::scheduler::rules::after::Predecessor;

#[derive(Default)]
pub(super) struct RunRelations {
    /// The run's unique key, and when the run was first requested, on the monotonic clock.
    pub(super) unique: Option<(String, Timestamp)>,
    /// The run's predecessors. They stay pinned for as long as this run may still run.
    pub(super) after: Vec<Predecessor>,
    /// How many predecessors the run still waits for.
    pub(super) unmet: usize,
    /// When the run is due, once its dependencies are met.
    pub(super) due: Option<(ClockKind, Timestamp)>,
    /// Whether the run is pinned because it has failed and blocks its ordered partition.
    pub(super) holds_partition: bool,
    pub(super) values: Values,
}
