//! The state that a database store's API calls and background tasks share.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::catalog::Catalog;
use super::claimed::ClaimedRuns;
use super::known_nodes::KnownNodes;
use super::lease::Lease;
use super::outcomes::Outcomes;
use super::permits::Permits;
use super::pruning::Pruning;
use super::signals::Signals;
use super::values::UnwrittenValues;
use crate::scheduler::executor::shared::Executor;
use crate::scheduler::model::Result;
use crate::scheduler::store::backend::PauseMirror;
use crate::scheduler::store::db::connection::Connector;
use crate::scheduler::store::db::database::Database;
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::settings::Settings;
use crate::scheduler::store::sql::tables::changes::{Changes, WrittenChanges};
use crate::scheduler::store::sql::tables::job::JobRow;

/// Connections for the scheduler's API, and for pruning. A node's other tasks have their own.
const CALL_CONNECTIONS: usize = 4;

pub(crate) struct SharedStore {
    pub(crate) database: Arc<Database>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) executor: Arc<Executor>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) claimed: Arc<ClaimedRuns>,
    pub(crate) lease: Arc<Lease>,
    pub(crate) permits: Arc<Permits>,
    pub(crate) values: UnwrittenValues,
    pub(crate) signals: Arc<Signals>,
    pub(crate) outcomes: Arc<Outcomes>,
    /// Held from reading the pauses until they are applied to the memory store, so that an older
    /// reading cannot overwrite a newer one.
    pub(crate) mirror: tokio::sync::Mutex<PauseMirror>,
    pub(crate) pruning: Pruning,
    pub(crate) known_nodes: Mutex<KnownNodes>,
}

impl SharedStore {
    pub(crate) fn new(
        source: Arc<dyn Connector>,
        settings: Settings,
        executor: Arc<Executor>,
        mirror: PauseMirror,
    ) -> Self {
        let lease = Arc::new(Lease::new(settings.lease));
        let database = Arc::new(Database::new(source, settings));
        let pool = Pool::new(&database, CALL_CONNECTIONS);
        let (catalog, signals) = (Arc::default(), Arc::default());
        Self {
            claimed: ClaimedRuns::new(&executor, &catalog, &lease, &signals),
            outcomes: Outcomes::new(&pool),
            permits: Arc::new(Permits::new(&signals)),
            mirror: tokio::sync::Mutex::new(mirror),
            values: UnwrittenValues::default(),
            pruning: Pruning::default(),
            known_nodes: Mutex::default(),
            executor,
            database,
            pool,
            catalog,
            lease,
            signals,
        }
    }

    /// Whether this process may run the job now.
    pub(crate) fn has_code(&self, job: &JobRow) -> bool {
        self.may_run(job.key.as_str(), job.handler.as_deref(), None)
    }

    /// Whether this process may run the job now and, if `declared` names a trigger, also declares it.
    pub(crate) fn may_run(&self, job: &str, handler: Option<&str>, declared: Option<&str>) -> bool {
        match handler {
            Some(name) => self.catalog.is_open() && self.executor.registrations.handlers.has(name),
            None => self.catalog.may_run(job, declared),
        }
    }

    /// Writes the changes, commits, and notifies this process's waiters, attempts and worker. If any
    /// dependencies were marked to be judged, returns the time of the mark.
    pub(crate) async fn commit(&self, mut tx: Tx, changes: Changes) -> Result<Option<Timestamp>> {
        let mut written = changes.write(&mut tx).await?;
        if !written.finished.is_empty() {
            // This process may not be a node, so the marked dependencies go in the log for the nodes.
            tx.flush().await?;
            written.announce_dependents(&mut tx.log)?;
        }
        self.commit_written(tx, written).await
    }

    pub(crate) async fn commit_written(
        &self,
        tx: Tx,
        mut written: WrittenChanges,
    ) -> Result<Option<Timestamp>> {
        let (mut log, moment) = (tx.log.clone(), self.outcomes.moment());
        tx.commit().await?;
        written.announce_dependents(&mut log)?;
        let marked_at = log.first_follow_up();
        self.claimed.interrupt(&written.interrupted);
        self.outcomes.announce(written.finished, moment);
        self.signals.tell(log);
        Ok(marked_at)
    }
}
