//! Joining the cluster, staying in it, and stopping work when that fails.
//!
//! The heartbeat has its own thread and connection, so that no amount of work can delay it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use crate::scheduler::model::Result;
use crate::scheduler::store::db::connection::Counter;
use crate::scheduler::store::db::error::failure;
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::known_nodes::NodeRow;
use crate::scheduler::store::sql::local::lease::LeaseTerm;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::local::signals::{Task, WakeReason};
use crate::scheduler::store::sql::tables::codec::encode;
use crate::scheduler::store::sql::tables::node;

/// Six leases. A node whose runtime is stuck for longer must not keep its runs for ever.
const MAX_UNANSWERED_BEATS: u32 = 60;

/// The node's lease is renewed until this is dropped.
pub(crate) struct Membership {
    _thread: DropGuard,
    _pulse: AbortOnDropHandle<()>,
}

pub(crate) async fn join(shared: &Arc<SharedStore>) -> Result<Membership> {
    let (unanswered, stop) = (Arc::<AtomicU32>::default(), CancellationToken::new());
    let (answer, period) = (unanswered.clone(), shared.lease.heartbeat());
    let pulse = shared.executor.runtime().spawn(async move {
        loop {
            answer.store(0, Ordering::Relaxed);
            sleep(period).await;
        }
    });
    let membership = Membership {
        _thread: stop.clone().drop_guard(),
        _pulse: AbortOnDropHandle::new(pulse),
    };
    let heartbeat = Heartbeat {
        shared: shared.clone(),
        pool: Pool::new(&shared.database, 1),
        unanswered,
    };
    let (tell, joined) = oneshot::channel();
    let log = tracing::dispatcher::get_default(Clone::clone);
    let work = move || {
        let _log = tracing::dispatcher::set_default(&log);
        match tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
        {
            Ok(runtime) => _ = runtime.block_on(stop.run_until_cancelled(heartbeat.run(tell))),
            Err(error) => _ = tell.send(Err(failure(error))),
        }
    };
    let thread = std::thread::Builder::new().name("hostling-heartbeat".into());
    thread.spawn(work).map_err(failure)?;
    joined.await.map_err(failure)?.map(|()| membership)
}

struct Heartbeat {
    shared: Arc<SharedStore>,
    pool: Arc<Pool>,
    /// How many beats have passed since the host's runtime last ran a task of ours.
    unanswered: Arc<AtomicU32>,
}

impl Heartbeat {
    async fn run(self, joined: oneshot::Sender<Result>) {
        let result = self.enrol().await;
        let has_joined = result.is_ok();
        if joined.send(result).is_ok() && has_joined {
            tokio::join!(self.keep_beating(), self.guard());
        }
    }

    async fn keep_beating(&self) {
        let SharedStore { lease, signals, .. } = &*self.shared;
        let (mut last, mut handlers) = (Instant::now(), self.handlers());
        loop {
            sleep_until(last + lease.heartbeat()).await;
            last = Instant::now();
            if self.unanswered.fetch_add(1, Ordering::Relaxed) == MAX_UNANSWERED_BEATS {
                tracing::error!(
                    "the runtime has been blocked for six leases; letting other nodes take this one's work"
                );
            }
            if self.is_runtime_stuck() {
                continue;
            }
            if std::mem::replace(&mut handlers, self.handlers()) != handlers {
                signals.raise(WakeReason::Anything);
            }
            let result = timeout(lease.length / 2, self.beat()).await;
            let result = result.unwrap_or_else(|_| Err(failure("a heartbeat had no answer")));
            signals.report(Task::Heartbeat, &result);
        }
    }

    fn is_runtime_stuck(&self) -> bool {
        self.unanswered.load(Ordering::Relaxed) > MAX_UNANSWERED_BEATS
    }

    async fn beat(&self) -> Result {
        let SharedStore { lease, .. } = &*self.shared;
        let node = lease.node().unwrap_or_default();
        let mut tx = self.pool.write().await?;
        let sent = Instant::now();
        node::renew(&mut tx, node, lease.length, &self.handlers()).await?;
        if self.commit_and_count(tx, node).await? {
            lease.renew(node, sent);
            return Ok(());
        }
        tracing::warn!("this node was taken for dead, and joins again");
        lease.give_up();
        let runs = self.shared.claimed.cut_off(Instant::now());
        runs.iter().for_each(|run| run.abort());
        self.enrol().await
    }

    async fn enrol(&self) -> Result {
        let SharedStore { lease, .. } = &*self.shared;
        let mut tx = self.pool.write().await?;
        let node = tx.new_ids(Counter::Others, 1).await?[0];
        let sent = Instant::now();
        node::add(
            &mut tx,
            node,
            &process_name(),
            lease.length,
            &self.handlers(),
        )
        .await?;
        self.commit_and_count(tx, node).await?;
        lease.renew(node, sent);
        self.shared.catalog.review_all();
        self.shared.signals.raise(WakeReason::Anything);
        Ok(())
    }

    /// Commits, updates the known nodes, and returns whether this node is still among them.
    async fn commit_and_count(&self, mut tx: Tx, node: i64) -> Result<bool> {
        let nodes = sql(format!(
            "SELECT id, renewed_at, expires_at, (SELECT value FROM hostling_meta WHERE name = 'departures')
            FROM {}",
            node::with_leases()
        ));
        let (nodes, now) = (tx.queue(nodes).await?, tx.now);
        if !self.shared.database.is_notified() {
            // Test whether notifications reach this process. Behind a pooler they may never do so.
            self.shared.database.notify(&mut *tx, "").await?;
        }
        tx.commit().await?;
        let rows: Vec<(NodeRow, Option<i64>)> = nodes.rows()?;
        let (mut nodes, departures): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let is_listed = nodes.extract_if(.., |it| it.0 == node).count() > 0;
        let mut known_nodes = self.shared.known_nodes.lock();
        known_nodes.update(nodes, now, Instant::now());
        known_nodes.departures = departures.into_iter().next().flatten();
        Ok(is_listed)
    }

    fn handlers(&self) -> String {
        let handlers = self.shared.executor.registrations.handlers.all();
        encode(&Vec::from_iter(handlers.keys()))
    }

    /// Stops this node's runs before its lease can end.
    async fn guard(&self) {
        let SharedStore { lease, .. } = &*self.shared;
        let reader = Pool::new(&self.shared.database, 1);
        loop {
            let Some(term) = lease.latest().filter(|term| !term.lost.is_cancelled()) else {
                sleep(lease.heartbeat()).await;
                continue;
            };
            // A process that was frozen wakes late here, and still gets this long to extend its lease.
            let asking = lease.heartbeat() * 3 / 4;
            sleep_until(term.safe_until - asking).await;
            let is_extended = || {
                lease
                    .latest()
                    .is_some_and(|it| it.safe_until > term.safe_until)
            };
            if is_extended() {
                continue;
            }
            let until = Instant::now() + asking;
            _ = timeout(asking, self.extend_if_alone(&reader, &term)).await;
            while !is_extended() && Instant::now() < until {
                sleep_until(until.min(Instant::now() + asking / 10)).await;
            }
            if !is_extended() && lease.give_up() {
                let deadline = Instant::now() + lease.notice();
                let runs = self.shared.claimed.cut_off(deadline);
                tracing::warn!(
                    runs = runs.len(),
                    "the lease could not be renewed; stopping work"
                );
                sleep_until(deadline).await;
                runs.iter().for_each(|run| run.abort());
            }
        }
    }

    /// On a database with one writer, a node that is waiting to write can still read. If it reads that
    /// it is the only node, no other can declare it dead within three heartbeats, so it extends its
    /// term.
    async fn extend_if_alone(&self, reader: &Arc<Pool>, term: &LeaseTerm) -> Result {
        if self.shared.database.has_one_writer() && !self.is_runtime_stuck() {
            let asked = Instant::now();
            let nodes = sql("SELECT id FROM hostling_node");
            if reader.work().await?.all::<i64>(nodes).await? == [term.node] {
                self.shared
                    .lease
                    .extend(asked + self.shared.lease.heartbeat());
            }
        }
        Ok(())
    }
}

fn process_name() -> String {
    let machine = gethostname::gethostname();
    format!("{}:{}", machine.display(), std::process::id())
}
