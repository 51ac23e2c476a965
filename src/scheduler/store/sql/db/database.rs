//! One store's database: making connections to it, and hints between its processes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;

use super::dialer::Dialer;
use super::link::{Dialect, Link, Purpose, Source, failure};
use super::loan::{Loan, Place};
use super::schema;
use crate::scheduler::model::{Refusal, Result, SchedulerError};
use crate::scheduler::store::settings::Settings;

/// A process sends a hint at most this often, since they slow every commit on the server. So a
/// node that hears one looks again a little later.
pub(crate) const HINT_GAP: Duration = Duration::from_millis(5);

/// What other processes should look at now, and would otherwise find at their next poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hint {
    Runs,
    Anything,
}

impl Hint {
    /// For new runs, of which the first to be scheduled is due then. A later one is found in time.
    pub(crate) fn of_runs(first_due: Option<Timestamp>, now: Timestamp) -> Self {
        match first_due {
            Some(due) if now.duration_until(due).as_secs() < 1 => Self::Anything,
            _ => Self::Runs,
        }
    }
}

pub(crate) struct Database {
    pub(super) dialer: Arc<Dialer>,
    /// The place of the connection that opens the store.
    opening: Arc<Semaphore>,
    /// Makes this process's writers take turns, where the database has only one.
    pub(super) writer: Arc<tokio::sync::Mutex<()>>,
    /// Set once the schema is known to be right.
    channel: OnceCell<String>,
    /// Marks this process's hints.
    signature: String,
    /// For each kind.
    last_hints: Mutex<[Option<Instant>; 2]>,
}

impl Database {
    pub(crate) fn new(source: Arc<dyn Source>, settings: Settings) -> Self {
        Self {
            dialer: Dialer::new(source, settings),
            opening: Arc::new(Semaphore::new(1)),
            writer: Arc::default(),
            channel: OnceCell::new(),
            signature: format!("{:x}", fastrand::u64(..)),
            last_hints: Mutex::default(),
        }
    }

    /// A stalled process loses its locks well before its lease.
    pub(super) fn work(&self) -> Purpose {
        let stall_limit = (self.dialer.settings.lease / 3).max(Duration::from_secs(1));
        Purpose::Work { stall_limit }
    }

    /// Checks the schema and creates it if need be, the first time.
    pub(crate) async fn open(&self) -> Result<&str> {
        let open = async {
            let may_create = self.dialer.settings.may_create;
            let place = Place::take(&self.opening).await?;
            let link = self.dialer.dial(may_create).await?;
            let mut loan = Loan::new(link, place, &self.dialer);
            let id = async {
                let id = schema::open(&mut loan, self.work(), &self.dialer.settings).await?;
                self.catch_up_counters(&mut loan).await.map(|()| id)
            };
            let id = id.await;
            loan.close().await;
            Ok(format!("hostling_{:x}", id?))
        };
        let channel = self.channel.get_or_try_init(|| open).await;
        Ok(channel.map_err(|error| self.cannot_open(error))?)
    }

    pub(super) async fn connect(&self, place: Place) -> Result<Loan> {
        self.open().await?;
        // A file that goes missing later must not be replaced by an empty one.
        let link = self.dialer.dial(false).await;
        let mut link = link.map_err(|error| self.cannot_open(error))?;
        link.configure().await?;
        let mut loan = Loan::new(link, place, &self.dialer);
        self.catch_up_counters(&mut loan).await?;
        Ok(loan)
    }

    /// For each connection, since any of them may be the first to reach a copy of the database.
    async fn catch_up_counters(&self, loan: &mut Loan) -> Result {
        loan.begin(self.work()).await?;
        loan.link_mut().catch_up_counters().await?;
        loan.commit("").await
    }

    fn cannot_open(&self, error: SchedulerError) -> SchedulerError {
        let SchedulerError::Store(cause) = &error else {
            return error;
        };
        failure(Refusal {
            message: format!("cannot open the {:?}: {cause}", self.dialer.source),
            sqlstate: error.sqlstate().map(Into::into),
        })
    }

    /// Sends the hint when a user's transaction commits.
    pub(crate) async fn hint(&self, link: &mut dyn Link, hint: Hint) -> Result {
        match self.notify(link.dialect(), hint).as_str() {
            "" => Ok(()),
            notify => link.script(notify).await,
        }
    }

    /// The statement that sends the hint. It is empty if one like it has just been sent.
    pub(super) fn notify(&self, dialect: &Dialect, hint: Hint) -> String {
        let (last, now) = (&mut self.last_hints.lock()[hint as usize], Instant::now());
        match self.channel.get() {
            Some(channel) if last.is_none_or(|last| last + HINT_GAP <= now) => {
                *last = Some(now);
                let message = format!("{hint:?} {}", self.signature);
                (dialect.notify.replace("{channel}", channel)).replace("{message}", &message)
            }
            _ => String::new(),
        }
    }

    /// Passes on other processes' hints until the connection is lost.
    pub(crate) async fn listen(&self, heard: impl Fn(Hint) + Sync) -> Result {
        let heard = |message: &str| match message.split_once(' ') {
            Some((_, signature)) if signature == self.signature => {}
            Some(("Runs", _)) => heard(Hint::Runs),
            _ => heard(Hint::Anything),
        };
        let channel = self.open().await?;
        self.dialer.listen(channel, &heard).await
    }
}
