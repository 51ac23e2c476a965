//! Named sets whose members expire.

use std::time::Duration;

use crate::clock::wall::later;
use crate::scheduler::model::Result;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::shared::Shared;

pub(crate) async fn add(shared: &Shared, set: &str, member: &str, lifetime: Duration) -> Result {
    let mut tx = shared.pool.write().await?;
    let now = tx.now;
    let prune = sql("DELETE FROM hostling_member WHERE expires_at <= $1");
    tx.queue(prune.bind(now)).await?;
    let add = sql("INSERT INTO hostling_member VALUES ($1, $2, $3)
        ON CONFLICT (set_name, member) DO UPDATE SET expires_at = excluded.expires_at");
    let add = add.bind(set).bind(member).bind(later(now, lifetime));
    tx.queue(add).await?;
    tx.commit().await
}

pub(crate) async fn members(shared: &Shared, set: &str) -> Result<Vec<String>> {
    let mut tx = shared.pool.quick().await?;
    let select = sql("SELECT member FROM hostling_member
        WHERE set_name = $1 AND expires_at > $2 ORDER BY member");
    let select = select.bind(set).bind(tx.now);
    let members = tx.queue(select).await?;
    tx.commit().await?;
    members.rows()
}
