//! Deleting what has expired, and the finished runs that retention has no room for.

use std::sync::Arc;

use jiff::Timestamp;

use crate::scheduler::model::{ACTIVITY_MINUTES, Result, Retention};
use crate::scheduler::store::sql::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::tables::outcome;
use crate::scheduler::store::sql::tables::run::RETAINED;

/// Runs and ticks wait while a batch is pruned. It is more than one claim brings, so pruning keeps up.
const BATCH: usize = 10_000;

#[derive(Default)]
pub(super) struct Pruner {
    /// The `ended_at` and id of the last run to go, while there are batches left.
    cutoff: Option<(i64, i64)>,
}

impl Pruner {
    /// Deletes a batch, and says whether there may be more.
    pub(super) async fn prune(&mut self, pool: &Arc<Pool>, retention: Retention) -> Result<bool> {
        let mut tx = pool.work().await?;
        let cutoff = match self.cutoff.take() {
            Some(cutoff) => cutoff,
            None => cutoff(&mut tx, retention).await?,
        };
        tx.write().await?;
        let (now, dialect) = (tx.now, tx.dialect());
        let past_cutoff = format!("{RETAINED} AND (ended_at, id) <= ($2, $3)");
        let finished =
            outcome::deletion(&dialect.first_rows("hostling_run", &past_cutoff, "ended_at, id"));
        let finished = finished.bind(BATCH).bind(cutoff.0).bind(cutoff.1);
        if outcome::delete(&mut tx, finished).await? >= BATCH {
            self.cutoff = Some(cutoff);
        }

        let expired = |table| dialect.first_rows(table, "expires_at < $2", "expires_at");
        let failed = outcome::deletion(&expired("hostling_run"))
            .bind(BATCH)
            .bind(now);
        let mut most = outcome::delete(&mut tx, failed).await?;
        for table in ["hostling_key", "hostling_outcome"] {
            let delete = format!(
                "DELETE FROM {table} WHERE {} RETURNING expires_at",
                expired(table)
            );
            most = most.max(tx.rows(sql(delete).bind(BATCH).bind(now)).await?.len());
        }
        let oldest = now.as_second().div_euclid(60) - ACTIVITY_MINUTES;
        tx.run(sql("DELETE FROM hostling_activity WHERE minute <= $1").bind(oldest))
            .await?;
        tx.commit().await?;
        Ok(most >= BATCH || self.cutoff.is_some())
    }
}

async fn cutoff(tx: &mut Tx, retention: Retention) -> Result<(i64, i64)> {
    let first_without_room = sql(format!(
        "SELECT ended_at, id FROM (
            SELECT ended_at, id, row_number() OVER newest AS runs, sum(coalesce(size, 0)
                + coalesce(octet_length(data), 0) + coalesce(recorded_size, 0)) OVER newest AS bytes
            FROM hostling_run WHERE {RETAINED}
            WINDOW newest AS (ORDER BY ended_at DESC, id DESC ROWS UNBOUNDED PRECEDING)
        ) AS kept WHERE runs > $1 OR bytes > $2 LIMIT 1"
    ));
    let first_without_room = first_without_room
        .bind(retention.max_runs)
        .bind(retention.max_bytes);
    let too_old = tx
        .now
        .checked_sub(retention.max_age)
        .unwrap_or(Timestamp::MIN);
    let by_age = (too_old.as_microsecond(), i64::MAX);
    Ok(tx
        .one(first_without_room)
        .await?
        .map_or(by_age, |by_size| by_age.max(by_size)))
}
