//! Chores that any node does: taking over from the dead, and pruning.

use std::sync::Arc;

use super::holdings::{Claim, Ended, Fate};
use super::lease::Tenure;
use crate::scheduler::error::Result;
use crate::scheduler::info::ACTIVITY_MINUTES;
use crate::scheduler::store::sql::db::database::Hint;
use crate::scheduler::store::sql::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::db::statement::{Row, sql};
use crate::scheduler::store::sql::shared::Shared;
use crate::scheduler::store::sql::tables::lane;
use crate::scheduler::store::sql::tables::versions::NOTE_DEPARTURE;

/// Runs and ticks wait while a batch is pruned.
const PRUNE_BATCH: usize = 2000;

/// How the cluster stands.
pub(super) struct Census {
    pub(super) has_peers: bool,
    /// Changes whenever a declaration may have lost its last node.
    pub(super) departures: i64,
    /// The runs of nodes that are gone.
    pub(super) lost: Vec<Ended>,
}

/// Removes the nodes whose leases have ended.
pub(super) async fn take_census(shared: &Shared, pool: &Arc<Pool>, me: &Tenure) -> Result<Census> {
    let mut tx = pool.work().await?;
    // Before the nodes, so that one which joins meanwhile is not taken for gone.
    let mut gone = lane::claimants(&mut *tx).await?;
    let nodes = sql("SELECT id, expires_at FROM hostling_node");
    let mut nodes: Vec<_> = tx.read(nodes, |row| (row.int(), row.time())).await?;

    // After an outage every lease has ended, and the others need a moment to renew theirs.
    let is_settled_in = me.began.elapsed() > 3 * shared.lease.heartbeat();
    if is_settled_in && nodes.iter().any(|&(_, expiry)| expiry < tx.now) {
        tx.write().await?;
        let reap = sql("DELETE FROM hostling_node WHERE expires_at < $1 RETURNING id, name");
        let reap = reap.bind(tx.now);
        for mut dead in tx.rows(reap).await? {
            let (id, node) = (dead.int(), dead.text());
            tracing::warn!(node, "a node has stopped answering; taking over its work");
            nodes.retain(|node| node.0 != id);
            clear_up_after(&mut tx, id).await?;
        }
    }
    gone.retain(|&id| nodes.iter().all(|node| node.0 != id));
    let mut lost = Vec::new();
    for node in gone {
        lost.extend(claims(&mut tx, node).await?.iter().map(|claim| Ended {
            node,
            job: claim.job,
            id: claim.id,
            fate: Fate::Lost,
        }));
    }
    let departures = sql("SELECT value FROM hostling_meta WHERE name = 'departures'");
    let departures = tx.ints(departures).await?.pop().unwrap_or_default();
    tx.commit().await?;
    Ok(Census {
        has_peers: nodes.len() > 1,
        departures,
        lost,
    })
}

/// The runs in a node's lane.
pub(super) async fn claims(tx: &mut Tx, node: i64) -> Result<Vec<Claim>> {
    let claims = sql("SELECT id, job_id, interrupted,
        (SELECT job.id FROM hostling_job AS job WHERE job.id = job_id)
        FROM hostling_run WHERE lane = $1");
    let read = |row: &mut Row| Claim {
        id: row.int(),
        job: row.int(),
        interrupted: row.int(),
        has_job: row.flag(),
    };
    tx.read(claims.bind(lane::CLAIMED + node), read).await
}

pub(super) async fn leave(pool: &Arc<Pool>, node: i64) -> Result {
    let mut tx = pool.write().await?;
    tx.run(sql("DELETE FROM hostling_node WHERE id = $1").bind(node))
        .await?;
    clear_up_after(&mut tx, node).await?;
    tx.commit().await
}

async fn clear_up_after(tx: &mut Tx, node: i64) -> Result {
    tx.run(sql("DELETE FROM hostling_declaration WHERE node_id = $1").bind(node))
        .await?;
    tx.run(sql("DELETE FROM hostling_hold WHERE node_id = $1").bind(node))
        .await?;
    tx.hint(Hint::Anything);
    tx.run(sql(NOTE_DEPARTURE)).await
}

/// Deletes a batch of what has expired, and says whether there may be more.
pub(super) async fn prune(pool: &Arc<Pool>) -> Result<bool> {
    let mut tx = pool.write().await?;
    let (now, mut has_more) = (tx.now, false);
    for table in ["hostling_key", "hostling_outcome", "hostling_failed"] {
        let expired = tx.dialect().first_expired.replace("{table}", table);
        let prune = sql(format!(
            "DELETE FROM {table} WHERE {expired} RETURNING expires_at"
        ));
        has_more |= tx.rows(prune.bind(now).bind(PRUNE_BATCH)).await?.len() >= PRUNE_BATCH;
    }
    let oldest = now.as_second().div_euclid(60) - ACTIVITY_MINUTES;
    tx.run(sql("DELETE FROM hostling_activity WHERE minute <= $1").bind(oldest))
        .await?;
    tx.commit().await?;
    Ok(has_more)
}
