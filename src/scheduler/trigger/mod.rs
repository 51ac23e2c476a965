//! Triggers: when a job runs. All of this is pure; the time is passed in.

pub(crate) mod builder;
mod exclusions;
pub(crate) mod firing;
pub(crate) mod settings;
pub(crate) mod timing;
