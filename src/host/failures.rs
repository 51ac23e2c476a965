//! The list of what has gone wrong, for a whole run or for one operation.

use parking_lot::Mutex;

use super::error::Failure;
use super::lifetime::Lifetime;

/// Failures in the order they happened.
#[derive(Default)]
pub(super) struct Failures {
    list: Mutex<Vec<Failure>>,
    /// The host to stop on a failure. `None` for an operation's list.
    host: Option<Lifetime>,
}

impl Failures {
    pub(super) fn stopping(host: Lifetime) -> Self {
        Self {
            list: Mutex::default(),
            host: Some(host),
        }
    }

    /// Records the failure, and stops the host if this is the host's list.
    pub(super) fn fail(&self, failure: Failure) {
        self.push(failure);
        if let Some(host) = &self.host {
            host.stop();
        }
    }

    pub(super) fn fail_all(&self, failures: &[Failure]) {
        failures.iter().cloned().for_each(|it| self.fail(it));
    }

    /// Records the failure without stopping the host, and returns its index.
    pub(super) fn push(&self, failure: Failure) -> usize {
        let mut list = self.list.lock();
        list.push(failure);
        list.len() - 1
    }

    pub(super) fn mark_aborted(&self, position: usize) -> Failure {
        let mut list = self.list.lock();
        list[position].mark_aborted();
        list[position].clone()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.list.lock().is_empty()
    }

    pub(super) fn to_vec(&self) -> Vec<Failure> {
        self.list.lock().clone()
    }
}
