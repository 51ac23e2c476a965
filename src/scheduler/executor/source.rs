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

/// Its methods are called on the firing path, and must not wait for I/O.
pub(crate) trait RunSource: Send + Sync {
    /// Makes an admitted run running, with its job as it is now. `None` if it is not to start.
    fn start(&self, run: RunId) -> Option<Start>;

    /// Takes in what became of attempts. With `ticks`, the caller has no work left, and starts the
    /// due ticks that are put there.
    fn settle(
        &self,
        results: &mut dyn Iterator<Item = Settlement<'_>>,
        ticks: Option<&mut Vec<Start>>,
    );

    /// What may start has changed, though no run has ended.
    fn reconsider(&self) {}
}

pub(crate) type Settlement<'a> = (&'a Attempt, AttemptResult);
