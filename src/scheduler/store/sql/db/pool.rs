//! A few connections, and transactions on them.
//!
//! sqlx's own pool spends a round trip on each loan and another on each return.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::database::{Database, Hint};
use super::link::{Link, PATIENCE, Purpose, failure};
use crate::clock::alarm;
use crate::scheduler::error::Result;

/// A connection that cannot begin, roll back or close in this time is dropped.
const BRIEF: Duration = Duration::from_secs(2);

pub(crate) struct Pool {
    database: Arc<Database>,
    idle: Mutex<Vec<Box<dyn Link>>>,
    places: Arc<Semaphore>,
}

impl Pool {
    pub(crate) fn new(database: &Arc<Database>, size: usize) -> Arc<Self> {
        Arc::new(Self {
            database: database.clone(),
            idle: Mutex::default(),
            places: Arc::new(Semaphore::new(size)),
        })
    }

    /// A transaction for listing and counting.
    pub(crate) async fn report(self: &Arc<Self>) -> Result<Tx> {
        self.begin(Purpose::Report).await
    }

    /// A transaction that reads, and may go on to [write](Tx::write).
    pub(crate) async fn work(self: &Arc<Self>) -> Result<Tx> {
        self.begin(self.database.work()).await
    }

    pub(crate) async fn write(self: &Arc<Self>) -> Result<Tx> {
        let mut tx = self.work().await?;
        tx.write().await?;
        Ok(tx)
    }

    async fn begin(self: &Arc<Self>, purpose: Purpose) -> Result<Tx> {
        let place = tokio::time::timeout(PATIENCE, self.places.clone().acquire_owned()).await;
        let place = place.map_err(|_| failure(format!("no connection was free for {PATIENCE:?}")));
        let place = place?.map_err(failure)?;
        let (link, now) = self.begin_on_any(purpose).await?;
        let loan = Loan {
            is_open: !link.dialect().has_one_writer || matches!(purpose, Purpose::Report),
            link,
            writer: None,
            _place: place,
        };
        Ok(Tx {
            pool: self.clone(),
            loan: Some(loan),
            now,
            read_at: Instant::now(),
            hint: None,
        })
    }

    async fn begin_on_any(&self, purpose: Purpose) -> Result<(Box<dyn Link>, Timestamp)> {
        let idle = self.idle.lock().pop();
        if let Some(mut link) = idle {
            match tokio::time::timeout(BRIEF, link.begin(purpose)).await {
                Ok(Ok(now)) => return Ok((link, now)),
                // The server has restarted or the network has changed, for the others too.
                _ => self.forget(),
            }
        }
        let mut link = self.database.connect().await?;
        let now = link.begin(purpose).await?;
        Ok((link, now))
    }

    /// Closes the idle connections. The pool can still be used.
    pub(crate) async fn close(&self) {
        for link in self.take_idle() {
            _ = tokio::time::timeout(BRIEF, link.close()).await;
        }
    }

    pub(crate) fn forget(&self) {
        self.take_idle();
    }

    fn take_idle(&self) -> Vec<Box<dyn Link>> {
        std::mem::take(&mut self.idle.lock())
    }
}

/// A transaction, which is rolled back if dropped.
pub(crate) struct Tx {
    pool: Arc<Pool>,
    /// Taken only when the transaction ends.
    loan: Option<Loan>,
    /// The database's time when the transaction began, or began to write.
    pub(crate) now: Timestamp,
    read_at: Instant,
    hint: Option<Hint>,
}

struct Loan {
    link: Box<dyn Link>,
    is_open: bool,
    writer: Option<OwnedMutexGuard<()>>,
    _place: OwnedSemaphorePermit,
}

impl Tx {
    /// Must come before any change, and before the reads that a change depends on.
    pub(crate) async fn write(&mut self) -> Result {
        if !self.loan().is_open {
            let turn = self.pool.database.writer.clone().lock_owned();
            let turn = tokio::time::timeout(PATIENCE, turn).await;
            self.loan().writer = Some(turn.map_err(|_| failure("the database is locked"))?);
            self.loan().is_open = true;
            self.script("BEGIN IMMEDIATE").await?;
            self.read_clock().await?;
        }
        Ok(())
    }

    /// Brings `now` up to date, after a wait for a lock.
    pub(crate) async fn read_clock(&mut self) -> Result {
        self.now = self.loan().link.now().await?;
        self.read_at = Instant::now();
        Ok(())
    }

    /// When the database's clock will show `time`, or just after.
    pub(crate) fn instant(&self, time: Timestamp) -> Instant {
        let left = self.now.duration_until(time).try_into();
        alarm::deadline(self.read_at, left.unwrap_or_default())
    }

    /// Has the commit carry the hint.
    pub(crate) fn hint(&mut self, hint: Hint) {
        self.hint = self.hint.max(Some(hint));
    }

    pub(crate) async fn commit(mut self) -> Result {
        if self.loan().is_open {
            let notify = (self.hint).map(|hint| self.pool.database.notify(self.dialect(), hint));
            self.script(&(notify.unwrap_or_default() + "COMMIT"))
                .await?;
            self.loan().is_open = false;
        }
        Ok(())
    }

    fn loan(&mut self) -> &mut Loan {
        self.loan.as_mut().expect("the transaction has not ended")
    }
}

impl Deref for Tx {
    type Target = dyn Link;

    fn deref(&self) -> &Self::Target {
        let loan = self.loan.as_ref();
        &*loan.expect("the transaction has not ended").link
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.loan().link
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        let Some(mut loan) = self.loan.take() else {
            return;
        };
        if !loan.is_open {
            self.pool.idle.lock().push(loan.link);
        } else if let Ok(runtime) = Handle::try_current() {
            let pool = self.pool.clone();
            runtime.spawn(async move {
                let undone = tokio::time::timeout(BRIEF, loan.link.script("ROLLBACK")).await;
                if let Ok(Ok(())) = undone {
                    pool.idle.lock().push(loan.link);
                }
                drop((loan.writer, loan._place));
            });
        }
    }
}
