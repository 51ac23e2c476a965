//! The rows of each table, and the statements that several parts share.

pub(super) mod changes;
pub(super) mod codec;
pub(super) mod history;
pub(super) mod job;
pub(super) mod outcome;
pub(super) mod pause;
pub(super) mod queue;
pub(super) mod run;
pub(super) mod trigger;
pub(super) mod unfinished;
