//! Taking over from dead nodes, and leaving the cluster.

use std::sync::Arc;

use tokio::time::Instant;

use crate::scheduler::model::{AttemptResult, Result};
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::calls::declarations::NOTE_DEPARTURE;
use crate::scheduler::store::sql::local::claimed::EndedClaim;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::run::{self, CLAIMED, RunRow};
use crate::scheduler::store::sql::tables::{dead_node, node, summary};

/// Removes the nodes that have not renewed their leases in time, and says whether there were any.
pub(super) async fn remove_dead(shared: &SharedStore, pool: &Arc<Pool>) -> Result<bool> {
    let mut dead = shared.known_nodes.lock().take_dead(Instant::now());
    if dead.is_empty() {
        return Ok(false);
    }
    dead.sort_unstable();
    let mut tx = pool.write().await?;
    let mut removed = Vec::new();
    for (id, renewed_at) in dead {
        if let Some((node, started_at)) = node::remove(&mut tx, id, Some(renewed_at)).await? {
            tracing::warn!(node, "a node has stopped answering; taking over its work");
            dead_node::add(&mut tx, id, &node, started_at, renewed_at).await?;
            removed.push(id);
        }
    }
    if !removed.is_empty() {
        clear_up_after(&mut tx, removed).await?;
    }
    tx.commit().await.map(|()| true)
}

/// The runs claimed by nodes that are gone. A full scan reads dead rows, but does not need the summary.
pub(super) async fn lost_runs(pool: &Arc<Pool>, is_full_scan: bool) -> Result<Vec<EndedClaim>> {
    let mut tx = pool.quick().await?;
    let claimed = match is_full_scan {
        true => CLAIMED.into(),
        false => summary::all_claimed(&tx),
    };
    let lost = format!("{claimed} AND node_id NOT IN (SELECT id FROM hostling_node)");
    let lost = tx.queue(run::select(&lost)).await?;
    tx.commit().await?;
    let ended = |row: RunRow| EndedClaim {
        row: Box::new(row),
        result: AttemptResult::Lost,
    };
    Ok(lost.rows()?.into_iter().map(ended).collect())
}

pub(super) async fn leave(pool: &Arc<Pool>, node: i64) -> Result {
    let mut tx = pool.write().await?;
    node::remove(&mut tx, node, None).await?;
    clear_up_after(&mut tx, vec![node]).await?;
    tx.commit().await
}

/// Call this last in a transaction, since it locks a row that all nodes share.
async fn clear_up_after(tx: &mut Tx, nodes: Vec<i64>) -> Result {
    let delete = sql("DELETE FROM hostling_declaration WHERE node_id IN $1");
    tx.queue(delete.list(nodes)).await?;
    tx.log.anything();
    tx.queue(sql(NOTE_DEPARTURE)).await.map(drop)
}
