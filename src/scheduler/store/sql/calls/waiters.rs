//! What the jobs on each node wait for, which is how a deadlock across nodes is found.

use std::time::Duration;

use crate::clock::wall::later;
use crate::scheduler::model::Result;
use crate::scheduler::rules::deadlock::Waiter;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::codec::{decode, encode};

/// Writes this node's waiters, which stay valid for `fresh`, and returns the other nodes' waiters.
pub(crate) async fn share(
    shared: &SharedStore,
    own: &[Waiter],
    fresh: Duration,
) -> Result<Vec<Waiter>> {
    let Some(node) = shared.lease.node() else {
        return Ok(Vec::new());
    };
    let mut tx = shared.pool.write().await?;
    let now = tx.now;
    let stale = sql("DELETE FROM hostling_waiters WHERE node_id = $1 OR fresh_until < $2");
    tx.queue(stale.bind(node).bind(now)).await?;
    let others = tx
        .queue(sql("SELECT waiters FROM hostling_waiters"))
        .await?;
    let insert =
        sql("INSERT INTO hostling_waiters (node_id, fresh_until, waiters) VALUES ($1, $2, $3)");
    tx.queue(insert.bind(node).bind(later(now, fresh)).bind(encode(own)))
        .await?;
    tx.commit().await?;
    let others = others.rows::<String>()?.into_iter();
    Ok(others
        .flat_map(|json| decode::<Vec<_>>(&json).unwrap_or_default())
        .collect())
}
