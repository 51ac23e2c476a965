//! The steps and checkpoints that wait for the worker to commit them.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::scheduler::model::ValueKey;
use crate::scheduler::store::sql::tables::run::RunRow;

/// The most bytes that one transaction writes.
const MAX_BYTES: usize = 4 << 20;

pub(crate) struct Unwritten {
    pub(crate) row: RunRow,
    pub(crate) value_key: ValueKey,
    pub(crate) json: String,
    /// Dropped without sending if the node has lost its claim on the run.
    pub(crate) committed: oneshot::Sender<()>,
}

#[derive(Default)]
pub(crate) struct UnwrittenValues(Mutex<VecDeque<Unwritten>>);

impl UnwrittenValues {
    pub(crate) fn push(&self, value: Unwritten) {
        self.0.lock().push_back(value);
    }

    /// Takes the oldest values, as many as fit in one transaction.
    pub(crate) fn take(&self) -> Vec<Unwritten> {
        let (mut values, mut bytes) = (self.0.lock(), 0);
        let fit = values.iter().take_while(|it| {
            bytes += 100 + it.json.len();
            bytes <= MAX_BYTES
        });
        let count = fit.count();
        values.drain(..count).collect()
    }
}
