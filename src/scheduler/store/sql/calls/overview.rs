//! The store as a whole.

use foldhash::HashMap;
use jiff::Timestamp;

use super::live_nodes::LiveCode;
use crate::scheduler::model::{NodeInfo, Overview, Result};
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::run::{self, ClaimSummary, Status};
use crate::scheduler::store::sql::tables::{dead_node, job, node, pause, summary};

pub(crate) async fn overview(shared: &SharedStore) -> Result<Overview> {
    let mut tx = shared.pool.report().await?;
    let totals = sql(format!(
        "SELECT (SELECT count(*) FROM hostling_job), (SELECT count(*) FROM hostling_trigger),
            (SELECT count(*) FROM hostling_run WHERE {})",
        Status::Failed
    ));
    let busy = sql(summary::busy_jobs(&tx, "true"));
    let (totals, busy) = (tx.queue(totals).await?, tx.queue(busy).await?);
    let claimed = run::select_claims(&summary::all_claimed(&tx));
    let claimed: Vec<ClaimSummary> = tx.all(claimed).await?;
    let mut waiting = HashMap::<i64, u64>::from_iter(busy.rows()?);
    let (starts, mut running) = (shared.claimed.starts(), 0);
    for row in claimed.iter().filter(|row| starts.has_begun(row)) {
        running += 1;
        waiting
            .entry(row.job)
            .and_modify(|runs| *runs = runs.saturating_sub(1));
    }
    let busy = job::load(&mut *tx, Vec::from_iter(waiting.keys().copied())).await?;
    let busy = Vec::from_iter(busy.into_values());
    let live = LiveCode::find(shared, &mut tx, &busy).await?;
    let orphans = busy.iter().filter(|job| !live.runs(job));

    let (jobs, triggers, failed_runs) = totals.row()?;
    let (paused, paused_groups) = pause::groups(tx.all(pause::select_groups()).await?);
    let overview = Overview {
        jobs,
        triggers,
        running,
        waiting: busy.iter().map(|job| waiting[&job.id]).sum(),
        orphaned_runs: orphans.map(|job| waiting[&job.id]).sum(),
        failed_runs,
        paused,
        paused_groups,
        activity: summary::activity(&mut tx).await?,
        nodes: nodes(&mut tx, &claimed, shared.lease.node()).await?,
        dead_nodes: dead_node::list(&mut tx).await?,
    };
    tx.commit().await?;
    Ok(overview)
}

async fn nodes(tx: &mut Tx, claimed: &[ClaimSummary], me: Option<i64>) -> Result<Vec<NodeInfo>> {
    let select = sql(format!(
        "SELECT id, name, started_at, renewed_at, expires_at FROM {} WHERE expires_at >= $1 ORDER BY id",
        node::with_leases()
    ));
    let (select, now) = (select.bind(tx.now), tx.now);
    let node = |(id, name, started_at, seen_at, expires_at): (_, _, _, Timestamp, _)| NodeInfo {
        name,
        started_at,
        seen_at,
        // Silent means three heartbeats without a renewal, and a lease is ten heartbeats.
        is_silent: seen_at.duration_until(now) > seen_at.duration_until(expires_at) * 3 / 10,
        runs: claimed.iter().filter(|row| row.node == id).count() as u64,
        is_this_process: me == Some(id),
    };
    Ok(tx.all(select).await?.into_iter().map(node).collect())
}
