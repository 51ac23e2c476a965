//! Work that is limited across all the processes that share a [store](crate::scheduler::Store).
//!
//! A [`Singleton`] runs a service on one node at a time, and a [`ClusterThrottle`] enforces a rate and a
//! concurrency limit across all nodes. A host with no database store is a cluster of one, so the same
//! code runs in tests and on a laptop.

mod expiring_set;
mod gate;
mod singleton;
mod term;
mod throttle;

pub use expiring_set::ExpiringSet;
pub use singleton::{FencingToken, Singleton};
pub use throttle::{ClusterPermit, ClusterThrottle};
