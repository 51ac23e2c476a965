//! Runs: single firings of a job.

pub(super) mod attempt;
pub(super) mod failures;
pub(super) mod id;
pub(super) mod info;
pub(super) mod input;
pub(super) mod record;
pub(super) mod request;
pub(super) mod retention;
pub(super) mod state;
pub(super) mod values;
