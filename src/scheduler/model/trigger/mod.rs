//! Triggers: when a job runs.

pub(super) mod builder;
mod exclusions;
pub(super) mod settings;
pub(super) mod timing;
