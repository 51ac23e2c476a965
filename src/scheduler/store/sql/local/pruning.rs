//! This node's retention settings, and whether it has settled enough runs to prune early.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::scheduler::model::Retention;

/// An early pruning pass is not worthwhile for fewer settled runs than this.
const MIN_RUNS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Pruning {
    /// The retention, and how many runs have been settled since the last pass began.
    state: Mutex<(Retention, usize)>,
    due: Notify,
}

impl Pruning {
    pub(crate) fn set(&self, retention: Retention) {
        self.state.lock().0 = retention;
    }

    pub(crate) fn max_history(&self) -> usize {
        self.state.lock().0.max_history
    }

    pub(crate) fn count(&self, runs: usize) {
        let (retention, settled) = &mut *self.state.lock();
        *settled += runs;
        if *settled > retention.max_runs.max(MIN_RUNS) {
            *settled = 0;
            self.due.notify_one();
        }
    }

    pub(crate) async fn is_due(&self) {
        self.due.notified().await;
    }

    pub(crate) fn begin(&self) -> Retention {
        let (retention, settled) = &mut *self.state.lock();
        *settled = 0;
        *retention
    }
}
