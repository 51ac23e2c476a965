//! Deleting expired rows, and the finished runs that exceed the retention limits.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::full_scans::FullScans;
use crate::scheduler::model::{Result, Retention};
use crate::scheduler::store::db::change_log::{self, LOG_LIFETIME};
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::history;
use crate::scheduler::store::sql::tables::outcome::{self, Gone};
use crate::scheduler::store::sql::tables::{dependency, summary, unique};

/// Where there is one writer, runs and ticks wait while a batch is pruned.
const BATCH: usize = 10_000;
const FINISHED_BATCH: usize = 1000;
/// The pause between batches, which lets other processes write.
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(10);
/// At most one pass in this many starts from the beginning of each table. That finds the rows that
/// were skipped while they were locked, or while other runs depended on them.
const FULL_PASS: u32 = 20;

/// The `ended_at` and `last_id` of a row of finished runs.
type Key = (i64, i64);
const FIRST: Key = (i64::MIN, 0);

/// Each pass starts where the last pass but one ended. So it finds runs that were committed late, and
/// reads the dead rows of only one pass.
struct Pruner {
    cutoffs: [Key; 2],
    /// When the last two passes began. They do for expiring rows what `cutoffs` does for finished runs.
    times: [Timestamp; 2],
    /// The log before this transaction has been deleted.
    log_start: i64,
    /// The log before this mark may be deleted once the mark is old enough.
    log_mark: Option<LogMark>,
    /// The limit on the length of histories at the last pass.
    max_history: usize,
}

#[derive(Clone, Copy)]
struct LogMark {
    transaction: i64,
    /// The server that the transaction number belongs to.
    server: Option<i64>,
    made_at: Instant,
}

pub(crate) async fn keep_pruning(shared: Arc<SharedStore>) {
    let mut pruner = Pruner {
        cutoffs: [FIRST; 2],
        times: [Timestamp::MIN; 2],
        log_start: 0,
        log_mark: None,
        max_history: Retention::new().max_history,
    };
    let mut full_scans = FullScans::default();
    for pass in 1.. {
        let (began, is_full) = (Instant::now(), pass % FULL_PASS == 0 && full_scans.is_due());
        if is_full {
            (pruner.cutoffs[0], pruner.times[0], pruner.log_start) = (FIRST, Timestamp::MIN, 0);
        }
        if let Err(error) = pruner.prune(&shared).await
            && shared.signals.outage().is_none()
        {
            let error = format!("{:#}", anyhow::Error::from(error));
            tracing::warn!(error, "could not prune the job store; trying again later");
        }
        if is_full {
            full_scans.note(began, true);
        }
        _ = timeout(LOG_LIFETIME, shared.pruning.is_due()).await;
    }
}

impl Pruner {
    async fn prune(&mut self, shared: &SharedStore) -> Result {
        let (mut after, retention) = (self.cutoffs[0], shared.pruning.begin());
        let mut tx = shared.pool.work().await?;
        let (began, cutoff) = (tx.now, cutoff(&mut tx, retention, after).await?);
        loop {
            after = delete_finished(&mut tx, after, cutoff).await?;
            let has_more = delete_expired(&mut tx, self.times[0]).await? || after < cutoff;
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
        tx.commit().await?;
        self.cutoffs = [self.cutoffs[1].min(cutoff), cutoff];
        self.times = [self.times[1].min(began), began];
        self.max_history = retention.max_history;
        self.shorten_log(shared.pool.write().await?).await
    }

    async fn shorten_log(&mut self, mut tx: Tx) -> Result {
        let (end, server) = (summary::update(&mut tx).await?, tx.server());
        let mark = self.log_mark.filter(|it| it.server == server);
        if mark.is_some_and(|it| it.made_at.elapsed() < LOG_LIFETIME) {
            return tx.commit().await;
        }
        let start = mark.map_or(0, |it| it.transaction);
        for delete in change_log::deletions(tx.dialect(), self.log_start..start) {
            tx.queue(delete).await?;
        }
        tx.commit().await?;
        self.log_start = start;
        self.log_mark = Some(LogMark {
            // The last transaction's entries stay, since SQLite derives the next number from them.
            transaction: end.oldest_open() - 1,
            server,
            made_at: Instant::now(),
        });
        Ok(())
    }
}

/// Returns the key of the last row to delete. A row whose runs only partly fit is shortened here.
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

/// Deletes a batch of finished rows, and returns the key that it reached.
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
    let batch = (tx.dialect()).first_rows(
        ("hostling_finished", "last_id"),
        &unwanted,
        "ended_at, last_id",
    );
    let delete =
        format!("DELETE FROM hostling_finished WHERE {batch} RETURNING first_id, last_id, outcome");
    let gone: Vec<Gone> = tx.all(bind(sql(delete), last)).await?;
    outcome::remember_with_neighbours(tx, gone)
        .await
        .map(|()| last)
}

/// Deletes a batch of each kind of row that expired after `since`. Returns whether there may be more.
async fn delete_expired(tx: &mut Tx, since: Timestamp) -> Result<bool> {
    let (now, dialect, expired) = (tx.now, tx.dialect(), "expires_at BETWEEN $2 AND $3");
    let bind = |statement: Statement| statement.bind(BATCH).bind(since).bind(now);
    let unwanted = format!("{expired} AND {}", dependency::none_on("id", "id"));
    let failed = dialect.first_rows(("hostling_run", "id"), &unwanted, "expires_at, id");
    let mut most = outcome::delete(tx, bind(outcome::deletion(&failed))).await?;
    most = most.max(unique::expire(tx, since, BATCH).await?);
    for (table, key) in [
        ("hostling_key", "job_id, key"),
        ("hostling_outcome", "last_id"),
    ] {
        let rows = dialect.first_rows((table, key), expired, "expires_at");
        let delete = sql(format!(
            "DELETE FROM {table} WHERE {rows} RETURNING expires_at"
        ));
        most = most.max(tx.rows(bind(delete)).await?.len());
    }
    Ok(most >= BATCH)
}
