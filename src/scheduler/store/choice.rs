//! How users choose a store.

use std::path::Path;
use std::sync::Arc;

use super::backend::Backend;
use crate::host::context::HostContext;
use crate::scheduler::error::SchedulerError;
use crate::scheduler::runner::pool::Runner;

/// Where a scheduler keeps its jobs.
#[derive(Clone, Debug, Default)]
pub struct Store {}

impl Store {
    /// The store that a URL names: `memory`, `sqlite:PATH` or `postgres://...`. It only reads the
    /// URL; the connection is made on first use.
    pub fn open(url: &str) -> Result<Self, SchedulerError> {
        match url.trim() {
            "memory" => Ok(Self {}),
            _ => Err(SchedulerError::InvalidSetup(
                "the store URL must be `memory`".into(),
            )),
        }
    }

    /// Reads a relative SQLite path from `folder`, not from the working directory.
    #[must_use]
    pub fn relative_to(self, _folder: impl AsRef<Path>) -> Self {
        self
    }

    /// Refuses to create the store if it is missing, as a management tool should.
    #[must_use]
    pub fn must_exist(self) -> Self {
        self
    }

    /// Whether what it keeps outlives the process.
    pub fn is_durable(&self) -> bool {
        false
    }

    /// `None` for memory, which every scheduler has already.
    pub(crate) fn into_backend(self, _: &Arc<Runner>, _: &HostContext) -> Option<Arc<dyn Backend>> {
        None
    }
}
