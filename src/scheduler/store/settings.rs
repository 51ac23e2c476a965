//! What a database store is opened with, whichever databases are compiled in.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::backend::Backend;
use crate::host::context::HostContext;
use crate::scheduler::runner::pool::Runner;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) folder: PathBuf,
    pub(crate) may_create: bool,
    pub(crate) lease: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            folder: PathBuf::new(),
            may_create: true,
            lease: Duration::from_secs(10),
        }
    }
}

/// A database that a store can be kept in. Its `Debug` shows no password.
pub(crate) trait Opener: fmt::Debug + Send + Sync {
    /// Does no I/O.
    fn open(
        self: Arc<Self>,
        settings: Settings,
        runner: &Arc<Runner>,
        context: &HostContext,
    ) -> Arc<dyn Backend>;
}
