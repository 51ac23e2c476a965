//! Rows of `hostling_node`, which claims lock, and of `hostling_lease`, which heartbeats write.

use std::time::Duration;

use jiff::Timestamp;

use super::versioned::Versioned;
use crate::clock::wall::later;
use crate::scheduler::model::Result;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::sql;

const LEASES: Versioned = Versioned {
    table: "hostling_lease",
    key: &["node_id"],
    version: "version",
};

/// A subquery named `node`: every node, with the `renewed_at` and `expires_at` of its lease.
pub(crate) fn with_leases() -> String {
    let lease = ["renewed_at", "expires_at"]
        .map(|column| format!("{} AS {column}", LEASES.column(column, "hostling_node.id")));
    format!(
        "(SELECT *, {} FROM hostling_node) AS node",
        lease.join(", ")
    )
}

pub(crate) async fn add(
    tx: &mut Tx,
    id: i64,
    name: &str,
    lease: Duration,
    handlers: &str,
) -> Result {
    let (now, node) = (
        tx.now,
        sql("INSERT INTO hostling_node VALUES ($1, $2, $3, $4)"),
    );
    tx.queue(node.bind(id).bind(name).bind(now).bind(handlers))
        .await?;
    let first = sql("INSERT INTO hostling_lease VALUES ($1, 0, $2, $3)");
    (tx.queue(first.bind(id).bind(now).bind(later(now, lease)))
        .await)
        .map(drop)
}

pub(crate) async fn renew(tx: &mut Tx, id: i64, lease: Duration, handlers: &str) -> Result {
    let renew = sql(format!(
        "UPDATE hostling_lease SET version = version + 1, renewed_at = $2, expires_at = $3 WHERE {}",
        LEASES.row("$1")
    ));
    let now = tx.now;
    tx.queue(renew.bind(id).bind(now).bind(later(now, lease)))
        .await?;
    let list = sql("UPDATE hostling_node SET handlers = $2 WHERE id = $1 AND handlers <> $2");
    tx.queue(list.bind(id).bind(handlers)).await.map(drop)
}

/// Removes the node, unless `renewed_at` is given and the lease has been renewed since. Gives the node's
/// name and start time.
pub(crate) async fn remove(
    tx: &mut Tx,
    id: i64,
    renewed_at: Option<Timestamp>,
) -> Result<Option<(String, Timestamp)>> {
    let end = sql(format!(
        "DELETE FROM hostling_lease WHERE {} AND renewed_at = coalesce($2, renewed_at) RETURNING node_id",
        LEASES.row("$1")
    ));
    let ended: Vec<i64> = tx.all(end.bind(id).bind(renewed_at)).await?;
    let remove = sql("DELETE FROM hostling_node WHERE id IN $1 RETURNING name, started_at");
    tx.one(remove.list(ended)).await
}
