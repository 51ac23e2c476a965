//! A started host as a member of the cluster.

mod backlog;
mod census;
mod claim;
mod exchange;
mod fire;
pub(super) mod heartbeat;
pub(super) mod listener;
pub(super) mod prune;
mod set_aside;
mod settle;
mod steps;
mod survey;
mod tick_batch;
mod watch;
pub(super) mod worker;
mod zones;
