//! Triggers: when a job runs.

pub(super) mod builder;
mod describe;
mod exclusions;
pub(super) mod settings;
pub(super) mod timing;
