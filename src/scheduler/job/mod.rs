//! Jobs: named work, its code and its policies.

pub(crate) mod context;
pub(crate) mod definition;
pub(crate) mod handler;
pub(crate) mod key;
pub(crate) mod policy;
pub(crate) mod spec;
