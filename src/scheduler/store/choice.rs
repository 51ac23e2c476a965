//! How users choose a store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::backend::Backend;
#[cfg(feature = "postgres")]
use super::db::postgres::server::Server;
#[cfg(feature = "sqlite")]
use super::db::sqlite::File;
use super::opener::{BackendContext, Opener};
use super::settings::Settings;
use crate::scheduler::model::SchedulerError;

const MIN_LEASE: Duration = Duration::from_secs(1);
const MAX_LEASE: Duration = Duration::from_secs(3600);

/// Where a scheduler keeps its jobs. The default is memory.
///
/// Make one from a URL or, with `From`, from a `SqlitePool` or `PgPool` of `hostling::sqlx`.
/// The store makes its few connections with such a pool's options and `after_connect`, so it needs
/// none of the pool's slots and changes no connection that others use.
///
/// ```
/// use hostling::Host;
/// use hostling::scheduler::Store;
///
/// fn host(url: &str) -> hostling::Result<Host> {
///     let mut host = Host::new();
///     host.store(Store::open(url)?)?;
///     Ok(host)
/// }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Store {
    database: Option<Arc<dyn Opener>>,
    settings: Settings,
}

impl Store {
    /// The store that a URL names: `memory`, `sqlite:PATH` or `postgres://...`. It only reads the
    /// URL and PostgreSQL's `PG*` variables, and refuses a setting that it cannot honour. The
    /// connection is made on first use. No error quotes the URL.
    pub fn open(url: &str) -> Result<Self, SchedulerError> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or((url.trim(), ""));
        let store: Result<_, String> = match (scheme.to_ascii_lowercase().as_str(), rest) {
            ("memory", "") => Ok(Self::default()),
            #[cfg(feature = "sqlite")]
            ("sqlite", _) => File::parse(&format!("sqlite:{rest}")).map(Self::of),
            #[cfg(feature = "postgres")]
            ("postgres" | "postgresql", _) if rest.starts_with("//") => {
                Server::parse(&format!("postgres:{rest}")).map(Self::of)
            }
            #[cfg(not(feature = "sqlite"))]
            ("sqlite", _) => Err("it needs hostling's feature `sqlite`".into()),
            #[cfg(not(feature = "postgres"))]
            ("postgres" | "postgresql", _) => Err("it needs hostling's feature `postgres`".into()),
            _ => Err("write `memory`, `sqlite:PATH` or `postgres://USER@HOST/DATABASE`".into()),
        };
        store.map_err(|problem| SchedulerError::InvalidSetup(format!("bad store URL: {problem}")))
    }

    /// Reads a relative SQLite path from `folder`, not from the working directory.
    #[must_use]
    pub fn relative_to(mut self, folder: impl AsRef<Path>) -> Self {
        self.settings.folder = folder.as_ref().into();
        self
    }

    /// Refuses to create the store if it is missing, as a management tool should.
    #[must_use]
    pub fn must_exist(mut self) -> Self {
        self.settings.may_create = false;
        self
    }

    /// How long this node may be silent before others take over its work: from 1 s to an hour, and 10
    /// s by default. A node stops its runs if it cannot reach the database for 70% of the lease.
    pub fn lease(mut self, lease: Duration) -> Result<Self, SchedulerError> {
        if !(MIN_LEASE..=MAX_LEASE).contains(&lease) {
            let problem = format!("the store's lease is {lease:?}; use 1 s to an hour");
            return Err(SchedulerError::InvalidSetup(problem));
        }
        self.settings.lease = lease;
        Ok(self)
    }

    /// Creates the store's tables, or brings those of an earlier version up to this one, as a host
    /// does when it starts. It is refused while a node of the earlier version is live.
    ///
    /// # Cancel safety
    ///
    /// It is one transaction, so it is done whole or not at all.
    pub async fn migrate(&self) -> Result<(), SchedulerError> {
        match self.database.clone() {
            Some(database) => database.migrate(self.settings.clone()).await,
            None => Ok(()),
        }
    }

    /// Whether the store's contents outlive the process.
    pub fn is_durable(&self) -> bool {
        self.database.is_some()
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    fn of(database: impl Opener + 'static) -> Self {
        Self {
            database: Some(Arc::new(database)),
            settings: Settings::default(),
        }
    }

    /// `None` for memory, which every scheduler has already.
    pub(crate) fn into_backend(mut self, context: BackendContext) -> Option<Arc<dyn Backend>> {
        self.settings.may_migrate = !context.is_client;
        Some(self.database?.open(self.settings, context))
    }
}

#[cfg(feature = "sqlite")]
impl From<sqlx::SqlitePool> for Store {
    fn from(pool: sqlx::SqlitePool) -> Self {
        Self::of(File::Behind(pool))
    }
}

#[cfg(feature = "postgres")]
impl From<sqlx::PgPool> for Store {
    fn from(pool: sqlx::PgPool) -> Self {
        Self::of(Server::Behind(pool))
    }
}
