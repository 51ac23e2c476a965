//! One store's database: making connections to it, and publishing to its change log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;

use super::change_log::LogEntries;
use super::connection::{Connection, Connector, Purpose};
use super::dialer::Dialer;
use super::error::failure;
use super::pooled::{ConnectionSlot, PooledConnection};
use super::schema;
use super::statement::sql;
use crate::scheduler::model::{Refusal, Result, SchedulerError};
use crate::scheduler::store::settings::Settings;

/// The least time between a process's notifications, since each slows every commit on the server. Those
/// in between are suppressed, so a notified node reads the log again a little later.
pub(crate) const NOTIFY_GAP: Duration = Duration::from_millis(5);

/// This long after a notification was suppressed, the nodes have read its entries from the log.
const HELD_BACK_FOR: Duration = Duration::from_millis(100);
/// Put before a payload, this makes receivers ignore the payload and rely on the log.
const READ_FIRST: &str = " unread";

pub(crate) struct Database {
    pub(super) dialer: Arc<Dialer>,
    /// The slot of the connection that opens the store.
    opening: Arc<Semaphore>,
    /// Serialises this process's writers, if the database allows only one at a time.
    pub(super) writer: Arc<tokio::sync::Mutex<()>>,
    /// The notification channel's name. Set once the schema is known to be right.
    channel: OnceCell<String>,
    /// Marks this process's notifications.
    signature: String,
    /// When the last notification was sent from the store's own transactions, and from users'
    /// transactions. They are kept apart because a user's may commit much later.
    last_notified: Mutex<[Option<Instant>; 2]>,
    last_held_back: Mutex<Option<Instant>>,
    is_notified: AtomicBool,
}

impl Database {
    pub(crate) fn new(source: Arc<dyn Connector>, settings: Settings) -> Self {
        Self {
            dialer: Dialer::new(source, settings),
            opening: Arc::new(Semaphore::new(1)),
            writer: Arc::default(),
            channel: OnceCell::new(),
            signature: format!("{:x}", fastrand::u64(..)),
            last_notified: Mutex::default(),
            last_held_back: Mutex::default(),
            is_notified: AtomicBool::new(false),
        }
    }

    pub(crate) fn has_one_writer(&self) -> bool {
        self.dialer.source.dialect().has_one_writer
    }

    /// The purpose of a work transaction. A stalled process loses its locks well before its lease expires.
    pub(super) fn work(&self, is_quick: bool) -> Purpose {
        let stall_limit = (self.dialer.settings.lease / 3).max(Duration::from_secs(1));
        Purpose::Work {
            stall_limit,
            is_quick,
            has_session: self.is_notified(),
        }
    }

    /// Checks the schema and creates it if need be, the first time.
    pub(crate) async fn open(&self) -> Result<&str> {
        let open = async {
            let may_create = self.dialer.settings.may_create;
            let slot = ConnectionSlot::take(&self.opening).await?;
            let connection = self.dialer.dial(may_create).await?;
            let mut pooled = PooledConnection::new(connection, slot, &self.dialer);
            let id = async {
                let id = schema::open(&mut pooled, self.work(false), &self.dialer.settings).await?;
                self.catch_up_counters(&mut pooled).await.map(|()| id)
            };
            let id = id.await;
            pooled.close().await;
            Ok(format!("hostling_{:x}", id?))
        };
        let channel = self.channel.get_or_try_init(|| open).await;
        Ok(channel.map_err(|error| self.cannot_open(error))?)
    }

    pub(super) async fn connect(&self, slot: ConnectionSlot) -> Result<PooledConnection> {
        self.open().await?;
        // A file that goes missing later must not be replaced by an empty one.
        let connection = self.dialer.dial(false).await;
        let mut connection = connection.map_err(|error| self.cannot_open(error))?;
        connection.configure().await?;
        let mut pooled = PooledConnection::new(connection, slot, &self.dialer);
        self.catch_up_counters(&mut pooled).await?;
        Ok(pooled)
    }

    /// Done for each new connection, since any of them may be the first to reach a copy of the database.
    async fn catch_up_counters(&self, pooled: &mut PooledConnection) -> Result {
        pooled.begin(self.work(false)).await?;
        pooled.connection_mut().catch_up_counters().await?;
        pooled.commit().await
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

    /// Writes the entries to the change log, and notifies other processes when the transaction commits.
    pub(crate) async fn publish(
        &self,
        connection: &mut dyn Connection,
        log: &LogEntries,
    ) -> Result {
        connection
            .queue_batch(log.insertion(connection.dialect()))
            .await?;
        match log.notify_payload() {
            Some(payload) => self.notify(connection, &payload).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn notify(&self, connection: &mut dyn Connection, payload: &str) -> Result {
        if let Some(notify) = connection.dialect().notify
            && let Some((channel, signature)) = self.channel_if_due(false)
        {
            let message = format!("{signature} {payload}");
            connection
                .queue(sql(notify).bind(channel).bind(message))
                .await?;
        }
        Ok(())
    }

    /// The channel and the prefix for a notification. `None` if one was sent within `NOTIFY_GAP`.
    pub(crate) fn channel_if_due(&self, is_users: bool) -> Option<(&str, String)> {
        let last = &mut self.last_notified.lock()[usize::from(is_users)];
        let (mut held_back, now) = (self.last_held_back.lock(), Instant::now());
        if last.is_some_and(|last| now < last + NOTIFY_GAP) {
            *held_back = Some(now);
            return None;
        }
        *last = Some(now);
        // A node that trusted the payload would claim this run ahead of runs that it was not notified of.
        let follows_others = held_back.is_some_and(|last| now < last + HELD_BACK_FOR);
        let mark = if follows_others { READ_FIRST } else { "" };
        Some((self.channel.get()?, format!("{}{mark}", self.signature)))
    }

    /// Whether notifications are known to reach this process. If they do, no pooler is sharing its
    /// server sessions with other clients.
    pub(crate) fn is_notified(&self) -> bool {
        self.is_notified.load(Ordering::Relaxed)
    }

    /// Passes on other processes' notifications until the connection is lost.
    pub(crate) async fn listen(&self, heard: impl Fn(LogEntries) + Sync) -> Result {
        let heard = |message: &str| {
            self.is_notified.store(true, Ordering::Relaxed);
            let (signature, payload) = message.split_once(' ').unwrap_or_default();
            if signature != self.signature {
                heard(LogEntries::of_notify_payload(payload));
            }
        };
        let lost = self.dialer.listen(self.open().await?, &heard).await;
        self.is_notified.store(false, Ordering::Relaxed);
        lost
    }
}
