//! The scheduler's decisions, which all stores share.
//!
//! A rule is a function of state and a `now` that is passed in. It changes a [`Run`] or a trigger's
//! progress and names the [`Effect`]; the stores load, lock and apply.
//!
//! [`Run`]: super::model::Run
//! [`Effect`]: super::model::Effect

pub(crate) mod admit;
pub(crate) mod after;
pub(crate) mod command;
pub(crate) mod deadlock;
pub(crate) mod declare;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) mod fetch;
pub(crate) mod finish;
pub(crate) mod fire;
pub(crate) mod limits;
pub(crate) mod partition;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) mod partition_claim;
pub(crate) mod request;
pub(crate) mod ticks;
pub(crate) mod unique;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) mod versions;
