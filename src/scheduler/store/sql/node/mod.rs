//! A started host as a member of the cluster.

mod backlog;
mod census;
mod claim;
mod fire;
pub(super) mod heartbeat;
mod prune;
mod set_aside;
mod settle;
mod steps;
mod tick_batch;
mod watch;
pub(super) mod worker;
mod zones;
