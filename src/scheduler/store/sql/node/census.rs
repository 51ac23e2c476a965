//! Taking over from the nodes that are gone, and leaving.

use std::sync::Arc;

use jiff::Timestamp;

use crate::scheduler::model::{AttemptResult, Result};
use crate::scheduler::store::sql::calls::declarations::NOTE_DEPARTURE;
use crate::scheduler::store::sql::db::database::Hint;
use crate::scheduler::store::sql::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::local::claimed::Ended;
use crate::scheduler::store::sql::local::lease::LeaseTerm;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::run::{self, CLAIMED, RunRow};

/// How the cluster stands.
pub(super) struct Census {
    pub(super) has_peers: bool,
    /// Changes whenever a declaration may have lost its last node.
    pub(super) departures: Option<i64>,
    /// The runs of nodes that are gone.
    pub(super) lost: Vec<Ended>,
}

/// Removes the nodes whose leases have ended.
pub(super) async fn take(shared: &Shared, pool: &Arc<Pool>, me: &LeaseTerm) -> Result<Census> {
    let mut tx = pool.work().await?;
    let expiries: Vec<Timestamp> = tx.all(sql("SELECT expires_at FROM hostling_node")).await?;
    let live = expiries.iter().filter(|&&expiry| expiry >= tx.now).count();
    // After an outage every lease has ended, and the others need a moment to renew theirs.
    let is_settled_in = me.began.elapsed() > 3 * shared.lease.heartbeat();
    if is_settled_in && live < expiries.len() {
        tx.write().await?;
        let reap = sql("DELETE FROM hostling_node WHERE expires_at < $1 RETURNING id, name");
        let reap = reap.bind(tx.now);
        for (id, node) in tx.all::<(i64, String)>(reap).await? {
            tracing::warn!(node, "a node has stopped answering; taking over its work");
            clear_up_after(&mut tx, id).await?;
        }
    }
    let lost = run::select(&format!(
        "{CLAIMED} AND node_id NOT IN (SELECT id FROM hostling_node)"
    ));
    let lost = tx.all::<RunRow>(lost).await?.into_iter().map(|row| Ended {
        row,
        result: AttemptResult::Lost,
    });
    let departures = sql("SELECT value FROM hostling_meta WHERE name = 'departures'");
    let departures = tx.one(departures).await?;
    tx.commit().await?;
    Ok(Census {
        has_peers: live > 1,
        departures,
        lost: lost.collect(),
    })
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
