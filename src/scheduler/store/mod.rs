//! Where jobs, triggers and runs are kept.

pub(crate) mod backend;
pub(crate) mod choice;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod db;
pub(crate) mod memory;
pub(crate) mod opener;
pub(crate) mod settings;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) mod sql;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) mod transaction;
