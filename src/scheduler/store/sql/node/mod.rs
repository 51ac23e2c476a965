//! A started host as a member of the cluster.

mod claim;
mod due_work;
mod exchange;
mod fire;
mod follow_ups;
mod full_scans;
pub(super) mod heartbeat;
mod known_queues;
pub(super) mod listener;
mod oldest_runs;
mod partitions;
pub(super) mod prune;
mod set_aside;
mod settle;
mod survey;
mod take_over;
mod tick_batch;
mod values;
mod watch;
pub(super) mod worker;
mod zones;
