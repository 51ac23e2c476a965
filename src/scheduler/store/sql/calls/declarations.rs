//! Keeping the database up to date with what this process declares.

use std::sync::Arc;

use super::jobs::{self, Intent};
use super::triggers::{announce, arm_again};
use crate::scheduler::model::JobKey;
use crate::scheduler::model::Result;
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::db::statement::{insert, sql};
use crate::scheduler::store::sql::local::catalog::Draft;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::codec::encode;

/// Makes every node review its declarations, since no live node may declare the version in force any more.
pub(crate) const NOTE_DEPARTURE: &str =
    "UPDATE hostling_meta SET value = value + 1 WHERE name = 'departures'";

const BATCH: usize = 1000;

/// Writes the declarations that were deferred during start-up, and arms the early triggers again.
pub(crate) async fn flush(shared: &SharedStore, pool: &Arc<Pool>) -> Result {
    while shared.catalog.has_unwritten() {
        let _writing = shared.catalog.writing.lock().await;
        let (drafts, node) = (shared.catalog.unwritten(BATCH), shared.lease.node());
        let mut tx = pool.work().await?;
        let written = jobs::write(&mut tx, &drafts, Intent::Add).await?;
        list(&mut tx, node, &drafts).await?;
        tx.commit().await?;
        let is_listed = node.is_some() && node == shared.lease.node();
        shared.catalog.mark_written(&drafts, is_listed);
        for job in &written.refused {
            tracing::error!(
                job = job.as_str(),
                "not declared: a job that names a handler has this key"
            );
            shared.catalog.withdraw(job);
        }
        announce(shared, written.armed);
    }
    arm_again(shared, pool).await
}

/// Reviews a batch of declarations, and says whether there may be more.
pub(crate) async fn review(shared: &SharedStore, pool: &Arc<Pool>) -> Result<bool> {
    let keys = shared.catalog.take_unreviewed(BATCH);
    if keys.is_empty() {
        return Ok(false);
    }
    let reviewed = review_jobs(shared, pool, &keys).await;
    let has_more = keys.len() == BATCH;
    if reviewed.is_err() {
        shared.catalog.review(keys);
    }
    reviewed.map(|()| has_more)
}

async fn review_jobs(shared: &SharedStore, pool: &Arc<Pool>, keys: &[JobKey]) -> Result {
    let _writing = shared.catalog.writing.lock().await;
    let (mut drafts, mut withdrawn, node) = (Vec::new(), Vec::new(), shared.lease.node());
    for key in keys {
        match shared.catalog.get(key) {
            Some(draft) => drafts.push(draft),
            None => withdrawn.push(key.as_str()),
        }
    }
    let mut tx = pool.work().await?;
    let written = jobs::write(&mut tx, &drafts, Intent::Review).await?;
    list(&mut tx, node, &drafts).await?;
    if !withdrawn.is_empty() {
        let unlist = sql("DELETE FROM hostling_declaration WHERE node_id = $1 AND job_key IN $2");
        tx.run(unlist.bind(node).list(withdrawn.clone())).await?;
        let if_any_remains = "AND EXISTS (SELECT 1 FROM hostling_job WHERE key IN $1)";
        tx.run(sql(format!("{NOTE_DEPARTURE} {if_any_remains}")).list(withdrawn))
            .await?;
    }
    tx.commit().await?;
    announce(shared, written.armed);
    Ok(())
}

/// Records that `node` makes these declarations.
pub(super) async fn list(tx: &mut Tx, node: Option<i64>, drafts: &[Arc<Draft>]) -> Result {
    let Some(node) = node else {
        return Ok(());
    };
    let rows = insert("hostling_declaration", drafts)
        .column("node_id", |_| node)
        .column("job_key", |draft| draft.key.as_str())
        .column("digests", |draft| encode(&draft.digests()))
        .ending(
            "ON CONFLICT (node_id, job_key) DO UPDATE SET digests = excluded.digests
            WHERE hostling_declaration.digests <> excluded.digests",
        );
    tx.send(rows).await
}
