//! A started host as a member of the cluster.

mod allotment;
pub(super) mod catalog;
mod claim;
mod fire;
pub(super) mod heartbeat;
pub(super) mod holdings;
pub(super) mod lease;
pub(super) mod releases;
mod settle;
pub(super) mod signals;
mod sweep;
mod unreadable;
mod volley;
pub(super) mod worker;
