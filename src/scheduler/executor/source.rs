//! What the executor needs from a store.

use std::sync::Arc;

use super::attempt::Attempt;
use super::context::Handler;
use crate::scheduler::model::{AttemptResult, RunId};

/// An attempt that may begin.
pub(crate) struct Start {
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) handler: Handler,
}

/// A store, as the executor calls it. The methods are on the firing path, and must not wait for I/O.
pub(crate) trait RunSource: Send + Sync {
    /// Marks an admitted run as running, with its job's current definition. `None` if it must not start.
    fn start(&self, run: RunId) -> Option<Start>;

    /// Records the results of attempts. A worker that is short of work passes `ticks`: the store may
    /// put due ticks there, and the worker starts them.
    fn settle(
        &self,
        results: &mut dyn Iterator<Item = Settlement<'_>>,
        ticks: Option<&mut Vec<Start>>,
    );

    /// Called when the runs that may start have changed, although no run has ended.
    fn reconsider(&self) {}
}

pub(crate) type Settlement<'a> = (&'a Attempt, AttemptResult);
