//! Where jobs, triggers and runs are kept.

pub(crate) mod backend;
pub(crate) mod choice;
pub(crate) mod memory;
