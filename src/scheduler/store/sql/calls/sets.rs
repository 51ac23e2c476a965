//! Named sets whose members expire.

use std::time::Duration;

use crate::clock::wall::later;
use crate::scheduler::model::Result;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::shared::SharedStore;

pub(crate) async fn add(
    shared: &SharedStore,
    set: &str,
    member: &str,
    lifetime: Duration,
) -> Result {
    let on_conflict = "UPDATE SET expires_at = excluded.expires_at";
    (insert(shared, set, member, lifetime, on_conflict).await).map(drop)
}

pub(crate) async fn add_new(
    shared: &SharedStore,
    set: &str,
    member: &str,
    lifetime: Duration,
) -> Result<bool> {
    insert(shared, set, member, lifetime, "NOTHING").await
}

/// Says whether it wrote a row.
async fn insert(
    shared: &SharedStore,
    set: &str,
    member: &str,
    lifetime: Duration,
    on_conflict: &str,
) -> Result<bool> {
    let mut tx = shared.pool.write().await?;
    let now = tx.now;
    let prune = sql("DELETE FROM hostling_member WHERE expires_at <= $1");
    tx.queue(prune.bind(now)).await?;
    let add = sql(format!(
        "INSERT INTO hostling_member VALUES ($1, $2, $3)
        ON CONFLICT (set_name, member) DO {on_conflict} RETURNING member"
    ));
    let add = add.bind(set).bind(member).bind(later(now, lifetime));
    let added = tx.queue(add).await?;
    tx.commit().await?;
    Ok(!added.rows::<String>()?.is_empty())
}

pub(crate) async fn remove(shared: &SharedStore, set: &str, member: &str) -> Result<bool> {
    let mut tx = shared.pool.write().await?;
    let delete = sql("DELETE FROM hostling_member
        WHERE set_name = $1 AND member = $2 AND expires_at > $3 RETURNING member");
    let delete = delete.bind(set).bind(member).bind(tx.now);
    let deleted = tx.queue(delete).await?;
    tx.commit().await?;
    Ok(!deleted.rows::<String>()?.is_empty())
}

pub(crate) async fn members(shared: &SharedStore, set: &str) -> Result<Vec<String>> {
    let mut tx = shared.pool.quick().await?;
    let select = sql("SELECT member FROM hostling_member
        WHERE set_name = $1 AND expires_at > $2 ORDER BY member");
    let select = select.bind(set).bind(tx.now);
    let members = tx.queue(select).await?;
    tx.commit().await?;
    members.rows()
}
