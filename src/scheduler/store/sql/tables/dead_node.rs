//! Rows of `hostling_dead_node`.

use jiff::{SignedDuration, Timestamp};

use super::{node, summary};
use crate::scheduler::model::{NodeInfo, Result};
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::sql;

const KEPT: SignedDuration = SignedDuration::from_hours(24);

/// Records a dead node, and deletes old records. Call before its runs are taken over, as it counts them.
pub(crate) async fn add(
    tx: &mut Tx,
    id: i64,
    name: &str,
    started_at: Timestamp,
    renewed_at: Timestamp,
) -> Result {
    let prune = sql("DELETE FROM hostling_dead_node WHERE renewed_at < $1").bind(oldest(tx));
    tx.queue(prune).await?;
    let add = sql(format!(
        "INSERT INTO hostling_dead_node SELECT $1, $2, $3, $4, count(*) FROM hostling_run
        WHERE {} AND node_id = $1 ON CONFLICT DO NOTHING",
        summary::all_claimed(tx)
    ));
    let add = add.bind(id).bind(name).bind(started_at).bind(renewed_at);
    tx.queue(add).await.map(drop)
}

/// Lists the dead nodes, including those whose leases have expired but that no other node has removed.
pub(crate) async fn list(tx: &mut Tx) -> Result<Vec<NodeInfo>> {
    let select = sql(format!(
        "SELECT name, started_at, renewed_at, runs FROM hostling_dead_node WHERE renewed_at >= $1
        UNION ALL SELECT name, started_at, renewed_at,
            (SELECT count(*) FROM hostling_run WHERE {} AND node_id = node.id)
        FROM {} WHERE renewed_at >= $1 AND expires_at < $2
        ORDER BY 3 DESC LIMIT 100",
        summary::all_claimed(tx),
        node::with_leases()
    ));
    let select = select.bind(oldest(tx)).bind(tx.now);
    let node = |(name, started_at, seen_at, runs)| NodeInfo {
        name,
        started_at,
        seen_at,
        is_silent: true,
        runs,
        is_this_process: false,
    };
    Ok(tx.all(select).await?.into_iter().map(node).collect())
}

fn oldest(tx: &Tx) -> Timestamp {
    tx.now.checked_sub(KEPT).unwrap_or(Timestamp::MIN)
}
