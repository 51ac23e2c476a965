//! The scheduler's API, on the database.

mod accept;
mod call;
pub(super) mod combine;
pub(super) mod commands;
pub(super) mod declarations;
pub(super) mod dependents;
pub(super) mod enqueue;
#[cfg(feature = "postgres")]
mod enqueue_at_once;
pub(super) mod gates;
pub(super) mod job_listing;
mod jobs;
pub(super) mod live_nodes;
pub(super) mod overview;
pub(super) mod partition_listing;
pub(super) mod registry;
mod retried_keys;
pub(super) mod run_listing;
mod run_ranges;
pub(super) mod run_search;
mod run_waits;
pub(super) mod sets;
mod triggers;
mod unique_keys;
pub(super) mod waiters;
