//! The right to run, as a value.

use std::fmt;
use std::sync::Arc;

use super::shared::SharedThrottle;

/// Counts as a running call until it is dropped. It owns what it needs, so it can move to a task.
#[must_use = "the call ends as soon as its permit is dropped"]
pub struct Permit {
    pub(super) shared: Arc<SharedThrottle>,
    weight: u32,
}

impl Permit {
    /// For a call that has just started.
    #[inline]
    pub(super) fn new(shared: &Arc<SharedThrottle>, weight: u32) -> Self {
        let shared = Arc::clone(shared);
        Self { shared, weight }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        self.shared.finish(self.weight);
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Permit").field("weight", &self.weight)).finish_non_exhaustive()
    }
}
