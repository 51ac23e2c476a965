//! The data that jobs, triggers and runs carry.

pub(crate) mod error;
pub(crate) mod into;
mod lenient;
pub(crate) mod map;
pub(crate) mod saved;
mod text;
