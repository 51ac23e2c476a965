//! Runs: single firings of a job.

pub(crate) mod id;
pub(crate) mod live;
pub(crate) mod record;
pub(crate) mod request;
pub(crate) mod verdict;
