//! Carries out the runs that stores offer: admits them, calls their code, times it out, and reports
//! how it ended.
//!
//! 1. The store owns a run's state. The executor holds only the ids of ready runs, and asks the store
//!    just before starting each, so a run that was cancelled or paused meanwhile does not start.
//! 2. A store's lock is taken before the executor's lock, and users' code runs under neither.
//! 3. Each attempt that a store starts is *settled* (its result is passed to the store) exactly once,
//!    and its slot is released after that.

pub(crate) mod attempt;
mod batch;
mod call;
pub(crate) mod context;
pub(crate) mod event;
pub(crate) mod gate;
#[cfg(test)]
mod interleavings;
pub(crate) mod lending;
pub(crate) mod middleware;
pub(crate) mod registrations;
pub(crate) mod report;
pub(crate) mod shared;
pub(crate) mod source;
pub(crate) mod steps;
mod throttles;
mod work;
mod worker;
