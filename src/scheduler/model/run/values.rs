//! What a run's attempts keep with it: steps, a checkpoint and a result.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::scheduler::model::data::error::DataError;
use crate::scheduler::model::data::map::check_value;

/// Where a run keeps a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ValueKey {
    Step(String),
    Checkpoint,
    Result,
}

/// A run's values as JSON.
pub(crate) type Values = BTreeMap<ValueKey, String>;

pub(crate) fn encode_value(value: &(impl Serialize + ?Sized)) -> Result<String, DataError> {
    let value = serde_json::to_value(value).map_err(serde::de::Error::custom)?;
    check_value(&value).map(|()| value.to_string())
}

/// How far a running attempt says that it has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// How much of the work is done, in the job's own unit.
    pub done: u64,
    /// How much there is in all, or 0 if that is not known.
    pub total: u64,
}
