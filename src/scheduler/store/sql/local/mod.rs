//! The in-process state of a database store, which its API calls and background tasks share.

pub(super) mod catalog;
pub(super) mod claimed;
pub(super) mod known_nodes;
pub(super) mod lease;
pub(super) mod outcomes;
pub(super) mod permits;
pub(super) mod pruning;
pub(super) mod shared;
pub(super) mod signals;
pub(super) mod starts;
pub(super) mod values;
