//! What the runner needs from the store that a run came from.

use std::sync::Arc;

use crate::scheduler::job::handler::Handler;
use crate::scheduler::run::live::{Ending, Run};

/// A run that a store hands to the runner.
pub(crate) struct Dispatch {
    pub(crate) run: Arc<Run>,
    /// `None` if the run has waited since its ticket was written. The runner then asks
    /// [`Ledger::refresh`] at the last moment.
    pub(crate) handler: Option<Handler>,
}

impl Dispatch {
    pub(crate) fn after_wait(run: Arc<Run>) -> Self {
        Self { run, handler: None }
    }
}

/// A run that the runner hands back, with the arguments of [`Ledger::settle`].
pub(crate) struct Ended {
    pub(crate) run: Arc<Run>,
    pub(crate) ending: Option<Ending>,
}

/// A store's book of runs. Its methods are called on the firing path, with no runner lock held,
/// and must not wait for I/O.
pub(crate) trait Ledger: Send + Sync {
    /// Brings a run that has waited up to date with its job, through [`Run::refresh`], and gives
    /// the code to run. `None` if the job is gone or orphaned, and the run is not to start.
    fn refresh(&self, run: &Run) -> Option<Handler>;

    /// Notes how an attempt ended, or with `None`, that it never began: because of shutdown, an
    /// interrupt, or a refusal by `refresh`. It is called once for each dispatch.
    ///
    /// It may give back a run that was waiting for this one.
    fn settle(&self, run: &Run, ending: Option<Ending>) -> Option<Dispatch>;

    /// Settles several runs, which a ledger can do under one lock.
    fn settle_all(&self, runs: &mut dyn Iterator<Item = &mut Ended>) -> Vec<Dispatch> {
        runs.filter_map(|it| self.settle(&it.run, it.ending.take()))
            .collect()
    }

    /// Whether more is due than the ledger has handed over, for [`fire_more`](Self::fire_more).
    fn is_behind(&self) -> bool {
        false
    }

    /// Puts the next batch of a herd in an empty `Vec`. A drainer makes the runs that it is about to start, so that they
    /// stay in one core's cache.
    fn fire_more(&self, _into: &mut Vec<Dispatch>) {}
}
