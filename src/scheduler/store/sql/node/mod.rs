//! A started host as a member of the cluster.

mod backlog;
mod claim;
mod exchange;
mod fire;
pub(super) mod heartbeat;
pub(super) mod listener;
mod partitions;
pub(super) mod prune;
mod set_aside;
mod settle;
mod steps;
mod survey;
mod take_over;
mod tick_batch;
mod values;
mod watch;
pub(super) mod worker;
mod zones;
