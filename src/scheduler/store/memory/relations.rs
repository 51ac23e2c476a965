//! What only some runs have.

use jiff::Timestamp;

use super::time::ClockKind;
use crate::scheduler::model::Values;
use crate::scheduler::rules::after::Predecessor;

#[derive(Default)]
pub(super) struct RunRelations {
    /// Its key, and when it was first requested, on the monotonic clock.
    pub(super) unique: Option<(String, Timestamp)>,
    /// The runs that it comes after. They are kept for as long as it may run.
    pub(super) after: Vec<Predecessor>,
    /// How many of those it still waits for.
    pub(super) unmet: usize,
    /// When it is due, once it waits for none.
    pub(super) due: Option<(ClockKind, Timestamp)>,
    /// Whether it is pinned, as a failed run of an ordered job.
    pub(super) holds_partition: bool,
    pub(super) values: Values,
}
