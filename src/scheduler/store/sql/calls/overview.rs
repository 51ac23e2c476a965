//! The store as a whole.

use jiff::Timestamp;

use super::live_nodes::LiveCode;
use crate::scheduler::model::{ACTIVITY_MINUTES, Counts, Minute, NodeInfo, Overview, Result};
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::run::{self, CLAIMED, RunRow, Status, UNCLAIMED};
use crate::scheduler::store::sql::tables::{job, pause};

pub(crate) async fn overview(shared: &Shared) -> Result<Overview> {
    let mut tx = shared.pool.report().await?;
    let claimed: Vec<RunRow> = tx.all(run::select(CLAIMED)).await?;
    let starts = shared.claimed.starts();
    let running = claimed.iter().filter_map(|row| starts.of(row)).count() as u64;

    let by_job = sql(format!(
        "SELECT job_id, count(*) FROM hostling_run WHERE {UNCLAIMED} GROUP BY state, job_id"
    ));
    let by_job: Vec<(i64, u64)> = tx.all(by_job).await?;
    let jobs = job::load(&mut *tx, Vec::from_iter(by_job.iter().map(|&(job, _)| job))).await?;
    let mut orphans = Vec::from_iter(jobs.into_values());
    let live = LiveCode::find(shared, &mut tx, &orphans).await?;
    orphans.retain(|job| !live.runs(job));
    orphans.sort_by_key(|job| job.id);
    let is_orphan = |id: &i64| orphans.binary_search_by_key(id, |job| job.id).is_ok();
    let orphaned = by_job.iter().filter(|(job, _)| is_orphan(job));

    let (paused, paused_groups) = pause::groups(&mut *tx).await?;
    let overview = Overview {
        jobs: count(&mut tx, "hostling_job").await?,
        triggers: count(&mut tx, "hostling_trigger").await?,
        running,
        waiting: by_job.iter().map(|(_, runs)| runs).sum::<u64>() + claimed.len() as u64 - running,
        orphaned_runs: orphaned.map(|(_, runs)| runs).sum(),
        failed_runs: count(&mut tx, &format!("hostling_run WHERE {}", Status::Failed)).await?,
        paused,
        paused_groups,
        activity: activity(&mut tx).await?,
        nodes: nodes(&mut tx, &claimed, shared.lease.node()).await?,
    };
    tx.commit().await?;
    Ok(overview)
}

async fn count(tx: &mut Tx, rows: &str) -> Result<u64> {
    let count = tx.one(sql(format!("SELECT count(*) FROM {rows}"))).await?;
    Ok(count.unwrap_or(0))
}

async fn activity(tx: &mut Tx) -> Result<Vec<Minute>> {
    let select = sql(
        "SELECT minute * 60000000, CAST(sum(succeeded) AS BIGINT), CAST(sum(failed) AS BIGINT),
            CAST(sum(skipped) AS BIGINT)
        FROM hostling_activity WHERE minute > $1 GROUP BY minute ORDER BY minute",
    );
    let oldest = tx.now.as_second().div_euclid(60) - ACTIVITY_MINUTES;
    let minutes: Vec<(Timestamp, Counts)> = tx.all(select.bind(oldest)).await?;
    let minute = |(start, counts)| Minute { start, counts };
    Ok(minutes.into_iter().map(minute).collect())
}

async fn nodes(tx: &mut Tx, claimed: &[RunRow], me: Option<i64>) -> Result<Vec<NodeInfo>> {
    let select = sql("SELECT id, name, started_at, renewed_at FROM hostling_node
        WHERE expires_at >= $1 ORDER BY id");
    let select = select.bind(tx.now);
    let node = |(id, name, started_at, seen_at)| NodeInfo {
        name,
        started_at,
        seen_at,
        runs: claimed.iter().filter(|row| row.node() == Some(id)).count() as u64,
        is_this_process: me == Some(id),
    };
    Ok(tx.all(select).await?.into_iter().map(node).collect())
}
