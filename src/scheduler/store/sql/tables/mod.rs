//! The rows of each table, and the statements that several parts share.

pub(super) mod codec;
pub(super) mod history;
pub(super) mod job;
pub(super) mod lane;
pub(super) mod run;
pub(super) mod trigger;
pub(super) mod versions;
