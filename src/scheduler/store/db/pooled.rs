//! A connection that is checked out of a pool, and how it is returned or closed.
//!
//! A connection keeps its pool slot until the server has finished with it, even after this process has
//! disconnected. So no timeout or dropped future makes a pool use more server connections than its size.

use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::connection::{OwnConnection, Purpose, TxId};
use super::dialer::Dialer;
use super::error::{SILENCE_TIMEOUT, failure};
use crate::scheduler::model::Result;

/// A connection that cannot begin, roll back or close in this time is dropped.
pub(super) const CONTROL_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) type Idle = Mutex<Vec<Box<dyn OwnConnection>>>;

/// A permit to use one of the server's connections.
#[derive(Clone)]
pub(super) struct ConnectionSlot {
    _permit: Arc<OwnedSemaphorePermit>,
}

impl ConnectionSlot {
    pub(super) async fn take(slots: &Arc<Semaphore>) -> Result<Self> {
        let permit = timeout(SILENCE_TIMEOUT, slots.clone().acquire_owned()).await;
        let permit =
            permit.map_err(|_| failure(format!("no connection was free for {SILENCE_TIMEOUT:?}")));
        let _permit = Arc::new(permit?.map_err(failure)?);
        Ok(Self { _permit })
    }
}

/// Rolls back its transaction if it is dropped.
pub(super) struct PooledConnection {
    /// `None` only once the connection is being returned, closed or discarded.
    connection: Option<Box<dyn OwnConnection>>,
    is_open: bool,
    id: Option<TxId>,
    writer: Option<OwnedMutexGuard<()>>,
    slot: ConnectionSlot,
    /// The idle list that the connection returns to if it can be reused.
    idle: Weak<Idle>,
    dialer: Weak<Dialer>,
}

impl PooledConnection {
    pub(super) fn new(
        connection: Box<dyn OwnConnection>,
        slot: ConnectionSlot,
        dialer: &Arc<Dialer>,
    ) -> Self {
        Self {
            connection: Some(connection),
            is_open: false,
            id: None,
            writer: None,
            slot,
            idle: Weak::new(),
            dialer: Arc::downgrade(dialer),
        }
    }

    /// Returns the connection to `idle` after use. Without this call, it is dropped after use.
    pub(super) fn returning_to(mut self, idle: &Arc<Idle>) -> Self {
        self.idle = Arc::downgrade(idle);
        self
    }

    pub(super) fn connection(&self) -> &(dyn OwnConnection + 'static) {
        self.connection
            .as_deref()
            .expect("it has not been returned")
    }

    pub(super) fn connection_mut(&mut self) -> &mut (dyn OwnConnection + 'static) {
        self.connection
            .as_deref_mut()
            .expect("it has not been returned")
    }

    /// Whether a transaction is open on this connection.
    pub(super) fn is_open(&self) -> bool {
        self.is_open
    }

    /// The server that its transaction is on.
    pub(super) fn server(&self) -> Option<i64> {
        self.id.map(|id| id.server)
    }

    /// Begins a transaction, and gives the database's time.
    pub(super) async fn begin(&mut self, purpose: Purpose) -> Result<Timestamp> {
        self.is_open =
            !self.connection().dialect().has_one_writer || matches!(purpose, Purpose::Report);
        let began = self.connection_mut().begin(purpose).await?;
        self.id = began.id;
        Ok(began.now)
    }

    /// Takes the write lock of a single-writer database. `writer_lock` is held until the transaction ends.
    pub(super) async fn begin_writing(
        &mut self,
        writer_lock: Option<OwnedMutexGuard<()>>,
    ) -> Result {
        (self.is_open, self.writer) = (true, writer_lock);
        self.connection_mut().script("BEGIN IMMEDIATE").await
    }

    pub(super) async fn commit(&mut self) -> Result {
        if self.is_open {
            self.connection_mut().commit().await?;
        }
        (self.is_open, self.id, self.writer) = (false, None, None);
        Ok(())
    }

    /// Drops a connection that could not begin a transaction, or is on the wrong server.
    pub(super) fn discard(mut self) {
        self.connection = None;
    }

    /// Closes the connection, unless there is a transaction to roll back first.
    pub(super) async fn close(mut self) {
        if let Some(connection) = self.connection.take_if(|_| !self.is_open) {
            connection.close().await;
        }
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take() else {
            return;
        };
        if !self.is_open {
            return put_back(connection, &self.idle);
        }
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        let (id, idle, dialer) = (self.id, self.idle.clone(), self.dialer.clone());
        let held = (self.writer.take(), self.slot.clone());
        runtime.spawn(async move {
            let _held = held;
            if let Ok(Ok(())) = timeout(CONTROL_TIMEOUT, connection.roll_back()).await {
                return put_back(connection, &idle);
            }
            drop(connection);
            if let Some(id) = id {
                Dialer::wait_for_end(&dialer, id).await;
            }
            if let Some(dialer) = dialer.upgrade() {
                dialer.note_lost_connection();
            }
        });
    }
}

fn put_back(connection: Box<dyn OwnConnection>, idle: &Weak<Idle>) {
    if let Some(idle) = idle.upgrade() {
        idle.lock().push(connection);
    }
}
