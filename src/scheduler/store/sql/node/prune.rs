//! Deleting what has expired, and the finished runs that retention has no room for.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use crate::scheduler::model::{ACTIVITY_MINUTES, Result, Retention};
use crate::scheduler::store::db::change_log::{LOG_LIFETIME, LogPosition};
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::history;
use crate::scheduler::store::sql::tables::outcome::{self, Gone};
use crate::scheduler::store::sql::tables::{dependency, unfinished};

/// Where there is one writer, runs and ticks wait while a batch is pruned.
const BATCH: usize = 10_000;
const FINISHED_BATCH: usize = 1000;
/// The pause between batches, in which other processes have their turn.
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(10);
/// Once in this many passes, it starts from the beginning of each table. That finds the runs that
/// were passed over while others depended on them.
const FULL_PASS: u32 = 20;

/// The `ended_at` and `last_id` of a row of finished runs.
type Key = (i64, i64);
const FIRST: Key = (i64::MIN, 0);

/// A pass starts where the one before the last ended. So it meets a run that was committed late,
/// and only one pass's dead rows.
struct Pruner {
    cutoffs: [Key; 2],
    /// The log before the first is deleted. That before the second may go once it is old enough.
    log_marks: (i64, i64, Instant),
    /// The length of histories at the last pass.
    max_history: usize,
}

pub(crate) async fn keep_pruning(shared: Arc<SharedStore>) {
    let mut pruner = Pruner {
        cutoffs: [FIRST; 2],
        log_marks: (0, 0, Instant::now()),
        max_history: Retention::new().max_history,
    };
    for pass in 1.. {
        if pass % FULL_PASS == 0 {
            (pruner.cutoffs, pruner.log_marks.0) = ([FIRST; 2], 0);
        }
        if let Err(error) = pruner.prune(&shared).await
            && shared.signals.outage().is_none()
        {
            let error = format!("{:#}", anyhow::Error::from(error));
            tracing::warn!(error, "could not prune the job store; trying again later");
        }
        _ = timeout(LOG_LIFETIME, shared.pruning.is_due()).await;
    }
}

impl Pruner {
    async fn prune(&mut self, shared: &SharedStore) -> Result {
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
            sleep(PAUSE_BETWEEN_BATCHES).await;
            tx = shared.pool.work().await?;
        }
        if retention.max_history != self.max_history {
            history::shorten(&mut tx, retention.max_history).await?;
        }
        let log_marks = self.delete_log(&mut tx).await?;
        let oldest = tx.now.as_second().div_euclid(60) - ACTIVITY_MINUTES;
        let activity = sql("DELETE FROM hostling_activity WHERE minute <= $1");
        tx.queue(activity.bind(oldest)).await?;
        tx.commit().await?;
        (self.cutoffs, self.log_marks) = ([self.cutoffs[1].min(cutoff), cutoff], log_marks);
        self.max_history = retention.max_history;
        Ok(())
    }

    async fn delete_log(&self, tx: &mut Tx) -> Result<(i64, i64, Instant)> {
        let (deleted, marked, marked_at) = self.log_marks;
        if marked > 0 && marked_at.elapsed() < LOG_LIFETIME {
            return Ok(self.log_marks);
        }
        let end = LogPosition::END.read_on(tx.dialect());
        let end = tx.queue(end).await?;
        unfinished::prune_log(tx, deleted, marked).await?;
        // The last transaction's stays, since SQLite numbers the next by it.
        let mark = LogPosition::of(end, None)?.0.oldest_open() - 1;
        Ok((marked, mark, Instant::now()))
    }
}

/// The last row that has to go. Of one that has room for only some of its runs, it deletes the rest.
async fn cutoff(tx: &mut Tx, retention: Retention, after: Key) -> Result<Key> {
    let first_without_room = sql("SELECT ended_at, last_id, first_id,
            CAST(CASE WHEN bytes <= $2 THEN first_id + runs - $1 END AS BIGINT) FROM (
            SELECT ended_at, last_id, first_id, sum(last_id - first_id + 1) OVER newest AS runs,
                sum(bytes) OVER newest AS bytes
            FROM hostling_finished WHERE (ended_at, last_id) > ($3, $4)
            WINDOW newest AS (ORDER BY ended_at DESC, last_id DESC ROWS UNBOUNDED PRECEDING)
        ) AS kept WHERE runs > $1 OR bytes > $2 LIMIT 1");
    let first_without_room = (first_without_room.bind(retention.max_runs))
        .bind(retention.max_bytes)
        .bind(after.0)
        .bind(after.1);
    let by_size = match tx
        .one::<(Key, i64, Option<i64>)>(first_without_room)
        .await?
    {
        Some((key, first, Some(first_kept))) if first_kept <= key.1 => {
            shorten(tx, key.1, first, first_kept).await?;
            (key.0, key.1 - 1)
        }
        Some((key, ..)) => key,
        None => after,
    };
    let too_old = (tx.now.checked_sub(retention.max_age)).unwrap_or(Timestamp::MIN);
    Ok(by_size.max((too_old.as_microsecond(), i64::MAX)))
}

async fn shorten(tx: &mut Tx, last: i64, first: i64, first_kept: i64) -> Result {
    tx.write().await?;
    let shorten = sql(format!(
        "UPDATE hostling_finished SET first_id = $3 WHERE last_id = $1 AND first_id = $2 AND {}
        RETURNING $2, $3 - 1, outcome",
        dependency::none_on("first_id", "last_id")
    ));
    let gone = tx
        .all(shorten.bind(last).bind(first).bind(first_kept))
        .await?;
    outcome::remember_with_neighbours(tx, gone).await
}

/// Deletes a batch, and gives how far it has got.
async fn delete_finished(tx: &mut Tx, after: Key, cutoff: Key) -> Result<Key> {
    let between = "(ended_at, last_id) > ($2, $3) AND (ended_at, last_id) <= ($4, $5)";
    let bind = |statement: Statement, last: Key| {
        (statement.bind(FINISHED_BATCH).bind(after.0).bind(after.1))
            .bind(last.0)
            .bind(last.1)
    };
    let last = sql(format!(
        "SELECT ended_at, last_id FROM hostling_finished WHERE {between}
        ORDER BY ended_at, last_id LIMIT 1 OFFSET $1 - 1"
    ));
    let last = tx.one(bind(last, cutoff)).await?.unwrap_or(cutoff);
    tx.write().await?;
    let unwanted = format!(
        "{between} AND {}",
        dependency::none_on("first_id", "last_id")
    );
    let batch = (tx.dialect()).first_rows("hostling_finished", &unwanted, "ended_at, last_id");
    let delete =
        format!("DELETE FROM hostling_finished WHERE {batch} RETURNING first_id, last_id, outcome");
    let gone: Vec<Gone> = tx.all(bind(sql(delete), last)).await?;
    outcome::remember_with_neighbours(tx, gone)
        .await
        .map(|()| last)
}

/// Deletes a batch of each kind, and says whether there may be more.
async fn delete_expired(tx: &mut Tx) -> Result<bool> {
    let (now, dialect) = (tx.now, tx.dialect());
    let unwanted = format!("expires_at < $2 AND {}", dependency::none_on("id", "id"));
    let failed =
        outcome::deletion(&dialect.first_rows("hostling_run", &unwanted, "expires_at, id"));
    let mut most = outcome::delete(tx, failed.bind(BATCH).bind(now)).await?;
    for table in ["hostling_key", "hostling_unique", "hostling_outcome"] {
        let rows = dialect.first_rows(table, "expires_at < $2", "expires_at");
        let delete = sql(format!(
            "DELETE FROM {table} WHERE {rows} RETURNING expires_at"
        ));
        most = most.max(tx.rows(delete.bind(BATCH).bind(now)).await?.len());
    }
    Ok(most >= BATCH)
}
