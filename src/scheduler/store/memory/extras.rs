//! What only some runs have.

use jiff::Timestamp;

use super::time::Line;
use crate::scheduler::model::{Need, RunId, Values};

#[derive(Default)]
pub(super) struct Extras {
    /// Its key, and when it was first requested, on the steady line.
    pub(super) unique: Option<(String, Timestamp)>,
    /// The runs that it comes after. They are kept for as long as it may run.
    pub(super) after: Vec<(RunId, Need)>,
    /// How many of those it still waits for.
    pub(super) unmet: usize,
    /// When it is due, once it waits for none.
    pub(super) due: Option<(Line, Timestamp)>,
    pub(super) values: Values,
}
