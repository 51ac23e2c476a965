//! The rows of each table, and the statements that several parts share.

pub(super) mod changes;
pub(super) mod claim;
pub(super) mod codec;
pub(super) mod dead_node;
pub(super) mod dependency;
pub(super) mod epoch;
pub(super) mod finished;
pub(super) mod gate;
pub(super) mod history;
pub(super) mod job;
pub(super) mod job_state;
pub(super) mod new_run;
pub(super) mod node;
pub(super) mod outcome;
pub(super) mod pause;
pub(super) mod queue;
pub(super) mod run;
pub(super) mod span;
pub(super) mod summary;
pub(super) mod trigger;
pub(super) mod turn;
mod turn_changes;
pub(super) mod unique;
pub(super) mod value;
mod versioned;
