//! Committing the steps and checkpoints of all runs in one transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::scheduler::model::Result;
use crate::scheduler::store::db::pool::Pool;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::values::Unwritten;
use crate::scheduler::store::sql::tables::{job, value};

/// Writes the values whose runs are still claimed by the same node. On failure they stay in `values`.
pub(super) async fn write(pool: &Arc<Pool>, values: &mut Vec<Unwritten>) -> Result {
    let mut tx = pool.quick().await?;
    job::queue_lock(&mut tx, values.iter().map(|it| it.row.job).collect()).await?;
    let owners = sql("SELECT id, node_id FROM hostling_run WHERE id IN $1");
    let owners = tx
        .map::<i64, Option<i64>>(owners.list(values.iter().map(|it| it.row.id())))
        .await?;
    values.retain(|it| owners.get(&it.row.id()) == Some(&it.row.node()));
    let latest = BTreeMap::from_iter(
        values
            .iter()
            .map(|it| ((it.row.id(), &it.value_key), it.json.as_str())),
    );
    let rows = Vec::from_iter(
        latest
            .into_iter()
            .map(|((run, slot), json)| (run, slot, json)),
    );
    value::put(&mut *tx, &rows).await?;
    tx.commit().await?;
    values.drain(..).for_each(|it| _ = it.committed.send(()));
    Ok(())
}
