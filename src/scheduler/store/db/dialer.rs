//! Making connections, and keeping track of abandoned ones.
//!
//! A server that waits for a lock or a synchronous standby does not notice that its client has gone, and
//! to the client that wait looks just like a network failure. Only a new connection can tell which it
//! is, by asking the server. The listener disconnects meanwhile, to keep the node within its connection
//! limit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use super::connection::{Connector, OwnConnection, SchemaLocation, TxId};
use crate::scheduler::model::Result;
use crate::scheduler::store::settings::Settings;

const CHECK_PERIOD: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
const TOO_MANY_CONNECTIONS: &str = "53300";

pub(super) struct Dialer {
    pub(super) source: Arc<dyn Connector>,
    pub(super) settings: Settings,
    /// How many abandoned transactions are being waited for. Any change stops the listener.
    abandoned: watch::Sender<usize>,
    /// Shared, so that a process checks once a period however many tasks are waiting.
    last_check: Mutex<Option<ActivityCheck>>,
    /// The server that the newest connection reached.
    server: parking_lot::Mutex<Option<i64>>,
    has_lost_connection: AtomicBool,
}

/// The transactions that the server was working on when it was asked.
struct ActivityCheck {
    asked_at: Instant,
    /// `None` if the server, or its pooler, had no connection to spare for the check.
    busy: Option<Vec<TxId>>,
}

impl Dialer {
    pub(super) fn new(source: Arc<dyn Connector>, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            source,
            settings,
            abandoned: watch::Sender::new(0),
            last_check: Mutex::default(),
            server: parking_lot::Mutex::default(),
            has_lost_connection: AtomicBool::new(false),
        })
    }

    pub(super) async fn dial(&self, may_create: bool) -> Result<Box<dyn OwnConnection>> {
        let folder = &self.settings.folder;
        self.source
            .connect(SchemaLocation { folder, may_create })
            .await
    }

    /// Listens until the connection is lost, may be stale, or must be closed to make room for a check.
    pub(super) async fn listen(
        &self,
        channel: &str,
        heard: &(dyn for<'a> Fn(&'a str) + Sync),
    ) -> Result {
        let mut abandoned = self.abandoned.subscribe();
        _ = abandoned.wait_for(|&count| count == 0).await;
        tokio::select! {
            result = self.source.listen(channel, heard) => result,
            _ = abandoned.changed() => Ok(()),
        }
    }

    pub(super) fn note_lost_connection(&self) {
        self.has_lost_connection.store(true, Ordering::Relaxed);
    }

    /// The listener sends nothing, so it would never find out that it is on a former primary or a dead
    /// route. So it is restarted when a new connection replaces a lost one, or reaches another server.
    pub(super) fn note_new_connection(&self, server: Option<i64>) {
        let before = std::mem::replace(&mut *self.server.lock(), server);
        if self.has_lost_connection.swap(false, Ordering::Relaxed)
            || before.is_some_and(|it| Some(it) != server)
        {
            self.abandoned.send_modify(|_| {});
        }
    }

    /// Whether the store's address still leads to `server`. A former primary may go on answering reads,
    /// so a connection that has nothing to write would never fail.
    pub(super) fn is_current(&self, server: Option<i64>) -> bool {
        *self.server.lock() == server
    }

    /// Waits while the server is busy with a transaction whose connection was dropped, and the
    /// store is in use.
    pub(super) async fn wait_for_end(this: &Weak<Self>, id: TxId) {
        let Some(abandoned) = this.upgrade().map(|this| this.abandoned.clone()) else {
            return;
        };
        abandoned.send_modify(|count| *count += 1);
        let mut since = Instant::now();
        while let Some(dialer) = this.upgrade()
            && dialer.is_busy_with(id, since).await
        {
            drop(dialer);
            since = Instant::now();
            sleep(CHECK_PERIOD).await;
        }
        abandoned.send_modify(|count| *count -= 1);
    }

    async fn is_busy_with(&self, id: TxId, since: Instant) -> bool {
        let mut last = self.last_check.lock().await;
        let check = match last.take().filter(|check| check.asked_at >= since) {
            Some(check) => check,
            None => self.check().await,
        };
        (last.insert(check).busy.as_ref()).is_none_or(|busy| busy.iter().any(|&it| id.may_be(it)))
    }

    /// Uses a new connection each time, since the address may lead to another server by now.
    async fn check(&self) -> ActivityCheck {
        let asked_at = Instant::now();
        // An unreachable server counts as idle: it cannot be overloaded, and callers should see the error.
        let busy = match timeout(CHECK_TIMEOUT, self.dial(false)).await {
            Ok(Ok(mut connection)) => {
                let answer = timeout(CHECK_TIMEOUT, connection.busy_transactions()).await;
                _ = timeout(CHECK_TIMEOUT, connection.close()).await;
                answer.ok().map(Result::unwrap_or_default)
            }
            Ok(Err(error)) if error.sqlstate() == Some(TOO_MANY_CONNECTIONS) => None,
            _ => Some(Vec::new()),
        };
        ActivityCheck { asked_at, busy }
    }
}
