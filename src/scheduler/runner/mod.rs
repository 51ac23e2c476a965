//! Carries out the runs that stores hand over: limits, timeouts, panics and shutdown.

mod attempt;
pub(crate) mod batch;
mod drain;
pub(crate) mod ledger;
mod lines;
pub(crate) mod pool;
pub(crate) mod toolkit;
mod turn;
