//! A started host as a member of the cluster.

mod allotment;
pub(super) mod catalog;
mod claim;
mod fire;
pub(super) mod heartbeat;
pub(super) mod holdings;
pub(super) mod lease;
pub(super) mod releases;
mod set_aside;
mod settle;
pub(super) mod signals;
mod suspects;
mod sweep;
mod volley;
pub(super) mod worker;
