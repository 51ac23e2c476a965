//! How the engine opens a database store, whichever databases are compiled in.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

use super::backend::{Backend, PauseMirror};
use super::settings::Settings;
use crate::host::health::Health;
use crate::scheduler::executor::shared::Executor;
use crate::scheduler::model::Result;

/// The parts of the process that a database store needs.
#[cfg_attr(
    not(any(feature = "sqlite", feature = "postgres")),
    expect(dead_code, reason = "only a database reads it")
)]
pub(crate) struct BackendContext {
    pub(crate) executor: Arc<Executor>,
    pub(crate) health: Health,
    pub(crate) mirror: PauseMirror,
    pub(crate) is_client: bool,
}

/// A database that a store can be kept in. Its `Debug` shows no password.
#[async_trait]
pub(crate) trait Opener: fmt::Debug + Send + Sync {
    /// Does no I/O.
    fn open(self: Arc<Self>, settings: Settings, context: BackendContext) -> Arc<dyn Backend>;
    /// Creates the tables, or brings them up to this version.
    async fn migrate(self: Arc<Self>, settings: Settings) -> Result;
}
