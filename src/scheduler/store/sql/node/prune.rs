//! Deleting what has expired, and the finished runs that retention has no room for.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use crate::scheduler::model::{ACTIVITY_MINUTES, Result, Retention};
use crate::scheduler::store::db::news::{NEWS_LIFETIME, Position};
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::run::RETAINED;
use crate::scheduler::store::sql::tables::{outcome, unfinished};

/// Where there is one writer, runs and ticks wait while a batch is pruned.
const BATCH: usize = 10_000;
/// The pause between batches, in which other processes have their turn.
const COURTESY: Duration = Duration::from_millis(10);
/// Once in this many passes, it starts from the beginning of each table.
const FULL_PASS: u32 = 1000;

/// A finished run's `ended_at` and id.
type Key = (i64, i64);
const FIRST: Key = (i64::MIN, 0);

/// A pass starts where the one before the last ended. So it meets a run that was committed late,
/// and only one pass's dead rows.
struct Pruner {
    cutoffs: [Key; 2],
    /// The news before the first is deleted. That before the second may go once it is old enough.
    news: (i64, i64, Instant),
}

pub(crate) async fn keep_pruning(shared: Arc<Shared>) {
    let mut pruner = Pruner {
        cutoffs: [FIRST; 2],
        news: (0, 0, Instant::now()),
    };
    for pass in 1.. {
        if pass % FULL_PASS == 0 {
            (pruner.cutoffs, pruner.news.0) = ([FIRST; 2], 0);
        }
        if let Err(error) = pruner.prune(&shared).await
            && shared.signals.trouble().is_none()
        {
            let error = format!("{:#}", anyhow::Error::from(error));
            tracing::warn!(error, "could not prune the job store; trying again later");
        }
        _ = timeout(NEWS_LIFETIME, shared.pruning.is_due()).await;
    }
}

impl Pruner {
    async fn prune(&mut self, shared: &Shared) -> Result {
        let (mut after, retention) = (self.cutoffs[0], shared.pruning.begin());
        let mut tx = shared.pool.work().await?;
        let cutoff = cutoff(&mut tx, retention, after).await?;
        loop {
            after = delete_finished(&mut tx, after, cutoff).await?;
            let has_more = delete_expired(&mut tx).await? || after < cutoff;
            if !has_more {
                break;
            }
            tx.commit().await?;
            sleep(COURTESY).await;
            tx = shared.pool.work().await?;
        }
        let news = self.delete_news(&mut tx).await?;
        let oldest = tx.now.as_second().div_euclid(60) - ACTIVITY_MINUTES;
        let activity = sql("DELETE FROM hostling_activity WHERE minute <= $1");
        tx.queue(activity.bind(oldest)).await?;
        tx.commit().await?;
        (self.cutoffs, self.news) = ([self.cutoffs[1].min(cutoff), cutoff], news);
        Ok(())
    }

    async fn delete_news(&self, tx: &mut Tx) -> Result<(i64, i64, Instant)> {
        let (deleted, marked, marked_at) = self.news;
        if marked > 0 && marked_at.elapsed() < NEWS_LIFETIME {
            return Ok(self.news);
        }
        let end = Position::END.read_on(tx.dialect());
        let end = tx.queue(end).await?;
        unfinished::prune_news(tx, deleted, marked).await?;
        // The last transaction's stays, since SQLite numbers the next by it.
        let mark = Position::of(end, None)?.0.oldest_open() - 1;
        Ok((marked, mark, Instant::now()))
    }
}

/// The last run that has to go.
async fn cutoff(tx: &mut Tx, retention: Retention, after: Key) -> Result<Key> {
    let first_without_room = sql(format!(
        "SELECT ended_at, id FROM (
            SELECT ended_at, id, row_number() OVER newest AS runs, sum(coalesce(size, 0)
                + coalesce(octet_length(data), 0) + coalesce(recorded_size, 0)) OVER newest AS bytes
            FROM hostling_run WHERE {RETAINED} AND (ended_at, id) > ($3, $4)
            WINDOW newest AS (ORDER BY ended_at DESC, id DESC ROWS UNBOUNDED PRECEDING)
        ) AS kept WHERE runs > $1 OR bytes > $2 LIMIT 1"
    ));
    let first_without_room = (first_without_room.bind(retention.max_runs))
        .bind(retention.max_bytes)
        .bind(after.0)
        .bind(after.1);
    let too_old = (tx.now.checked_sub(retention.max_age)).unwrap_or(Timestamp::MIN);
    let by_age = (too_old.as_microsecond(), i64::MAX);
    let by_size = tx.one(first_without_room).await?.unwrap_or(after);
    Ok(by_age.max(by_size))
}

/// Deletes a batch, and gives how far it has got.
async fn delete_finished(tx: &mut Tx, after: Key, cutoff: Key) -> Result<Key> {
    let between =
        format!("{RETAINED} AND (ended_at, id) > ($2, $3) AND (ended_at, id) <= ($4, $5)");
    let bind = |statement: Statement, last: Key| {
        (statement.bind(BATCH).bind(after.0).bind(after.1))
            .bind(last.0)
            .bind(last.1)
    };
    let last = sql(format!(
        "SELECT ended_at, id FROM hostling_run WHERE {between} ORDER BY ended_at, id LIMIT 1 OFFSET $1 - 1"
    ));
    let last = tx.one(bind(last, cutoff)).await?.unwrap_or(cutoff);
    tx.write().await?;
    let batch = (tx.dialect()).first_rows("hostling_run", &between, "ended_at, id");
    outcome::delete(tx, bind(outcome::deletion(&batch), last)).await?;
    Ok(last)
}

/// Deletes a batch of each kind, and says whether there may be more.
async fn delete_expired(tx: &mut Tx) -> Result<bool> {
    let (now, dialect) = (tx.now, tx.dialect());
    let expired = |table| dialect.first_rows(table, "expires_at < $2", "expires_at");
    let failed = outcome::deletion(&expired("hostling_run"));
    let mut most = outcome::delete(tx, failed.bind(BATCH).bind(now)).await?;
    for table in ["hostling_key", "hostling_outcome"] {
        let delete = format!(
            "DELETE FROM {table} WHERE {} RETURNING expires_at",
            expired(table)
        );
        most = most.max(tx.rows(sql(delete).bind(BATCH).bind(now)).await?.len());
    }
    Ok(most >= BATCH)
}
