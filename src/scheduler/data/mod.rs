//! The data that jobs, triggers and runs carry.

pub(crate) mod error;
mod lenient;
pub(crate) mod map;
