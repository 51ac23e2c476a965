//! Joining the cluster, staying in it, and stopping work when that fails.

use std::sync::Arc;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::clock::wall::later;
use crate::scheduler::model::Result;
use crate::scheduler::store::sql::db::link::{Counter, failure};
use crate::scheduler::store::sql::db::pool::Pool;
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::local::signals::{Task, Want};
use crate::scheduler::store::sql::tables::codec::encode;

pub(crate) struct Heartbeat {
    shared: Arc<Shared>,
    /// A connection of its own, so that no amount of work can hold it up.
    pool: Arc<Pool>,
}

impl Heartbeat {
    pub(crate) async fn join(shared: &Arc<Shared>) -> Result<Self> {
        let heartbeat = Self {
            shared: shared.clone(),
            pool: Pool::new(&shared.database, 1),
        };
        heartbeat.enrol().await?;
        Ok(heartbeat)
    }

    pub(crate) async fn run(self) {
        tokio::join!(self.keep_beating(), self.guard(), self.listen());
    }

    async fn keep_beating(&self) {
        let Shared { lease, signals, .. } = &*self.shared;
        loop {
            sleep(lease.heartbeat()).await;
            let result = timeout(lease.length / 2, self.beat()).await;
            let result = result.unwrap_or_else(|_| Err(failure("a heartbeat had no answer")));
            signals.report(Task::Heartbeat, &result);
        }
    }

    async fn beat(&self) -> Result {
        let Shared { lease, .. } = &*self.shared;
        let (node, sent) = (lease.node(), Instant::now());
        let mut tx = self.pool.write().await?;
        let renew = sql(
            "UPDATE hostling_node SET renewed_at = $2, expires_at = $3, handlers = $4
            WHERE id = $1 RETURNING id",
        );
        let renew = (renew.bind(node).bind(tx.now))
            .bind(later(tx.now, lease.length))
            .bind(self.handlers());
        let renewed = tx.one::<i64>(renew).await?;
        tx.commit().await?;
        if let Some(node) = renewed {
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
        let Shared { lease, .. } = &*self.shared;
        let sent = Instant::now();
        let mut tx = self.pool.write().await?;
        let node = tx.new_ids(Counter::Others, 1).await?[0];
        let enrol = sql(
            "INSERT INTO hostling_node (id, name, started_at, renewed_at, expires_at,
            handlers) VALUES ($1, $2, $3, $3, $4, $5)",
        );
        let enrol = (enrol.bind(node).bind(process_name()).bind(tx.now))
            .bind(later(tx.now, lease.length))
            .bind(self.handlers());
        tx.run(enrol).await?;
        tx.commit().await?;
        lease.renew(node, sent);
        self.shared.catalog.review_all();
        self.shared.signals.raise(Want::Anything);
        Ok(())
    }

    fn handlers(&self) -> String {
        let handlers = self.shared.executor.registrations.handlers.all();
        encode(&Vec::from_iter(handlers.keys()))
    }

    /// Stops this node's runs before its lease can end.
    async fn guard(&self) {
        let Shared { lease, .. } = &*self.shared;
        loop {
            if let Some(term) = lease.current() {
                sleep_until(term.safe_until).await;
            } else if lease.give_up() {
                let deadline = Instant::now() + lease.notice();
                let runs = self.shared.claimed.cut_off(deadline);
                tracing::warn!(
                    runs = runs.len(),
                    "the lease could not be renewed; stopping work"
                );
                sleep_until(deadline).await;
                runs.iter().for_each(|run| run.abort());
            } else {
                sleep(lease.heartbeat()).await;
            }
        }
    }

    /// Polling finds whatever is missed here, so a failure is only tried again.
    async fn listen(&self) {
        let Shared { lease, signals, .. } = &*self.shared;
        loop {
            let heard = self.shared.database.listen(|hint| {
                signals.raise(Want::from(hint));
                signals.raise(Want::Recheck);
            });
            _ = heard.await;
            sleep(lease.heartbeat()).await;
        }
    }
}

fn process_name() -> String {
    let machine = gethostname::gethostname();
    format!("{}:{}", machine.display(), std::process::id())
}
