//! What the calls of a store and its background tasks share.

use std::sync::Arc;

use super::calls::outcomes::Outcomes;
use super::db::database::Database;
use super::db::link::Source;
use super::db::pool::Pool;
use super::node::catalog::Catalog;
use super::node::holdings::Holdings;
use super::node::lease::Lease;
use super::node::releases::Releases;
use super::node::signals::Signals;
use crate::scheduler::runner::pool::Runner;
use crate::scheduler::store::settings::Settings;

/// Connections for the scheduler's API. A node's own tasks have theirs.
const CALL_CONNECTIONS: usize = 4;

pub(crate) struct Shared {
    pub(crate) database: Arc<Database>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) runner: Arc<Runner>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) holdings: Arc<Holdings>,
    pub(crate) lease: Arc<Lease>,
    pub(crate) releases: Arc<Releases>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) outcomes: Arc<Outcomes>,
}

impl Shared {
    pub(crate) fn new(source: Arc<dyn Source>, settings: Settings, runner: &Arc<Runner>) -> Self {
        let lease = Arc::new(Lease::new(settings.lease));
        let database = Arc::new(Database::new(source, settings));
        let pool = Pool::new(&database, CALL_CONNECTIONS);
        let (catalog, signals) = (Arc::default(), Arc::default());
        let holdings = Arc::new(Holdings::new(&catalog, &lease, &signals));
        runner.set_stored_ledger(holdings.clone());
        Self {
            outcomes: Arc::new(Outcomes::new(&pool)),
            releases: Arc::new(Releases::new(&signals)),
            runner: runner.clone(),
            database,
            pool,
            catalog,
            holdings,
            lease,
            signals,
        }
    }
}
