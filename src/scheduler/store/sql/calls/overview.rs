//! The store as a whole.

use foldhash::HashMap;
use jiff::Timestamp;

use super::listing::read_counts;
use crate::scheduler::error::Result;
use crate::scheduler::info::{ACTIVITY_MINUTES, Minute, NodeInfo, Overview};
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::record::RunningRun;
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::{Row, sql};
use crate::scheduler::store::sql::shared::Shared;
use crate::scheduler::store::sql::tables::lane;

pub(crate) async fn overview(shared: &Shared) -> Result<Overview> {
    let mut tx = shared.pool.report().await?;
    let claimed = sql("SELECT lane, count(*) FROM hostling_run WHERE lane > $1 GROUP BY lane");
    let by_node = |row: &mut Row| (lane::owner(row.int()), row.count());
    let claimed: HashMap<i64, u64> = tx.read(claimed.bind(lane::CLAIMED), by_node).await?;
    let unbegun = shared.holdings.unbegun().values().sum::<usize>() as u64;
    let running = claimed.values().sum::<u64>().saturating_sub(unbegun);

    let groups = sql("SELECT job_group FROM hostling_pause ORDER BY job_group");
    let mut paused_groups: Vec<_> = tx.read(groups, Row::text).await?;
    let paused = paused_groups.extract_if(.., |it| it.is_empty()).count() > 0;
    let overview = Overview {
        jobs: count(&mut tx, "hostling_job").await?,
        triggers: count(&mut tx, "hostling_trigger").await?,
        running,
        waiting: count(&mut tx, "hostling_run")
            .await?
            .saturating_sub(running),
        failed_runs: count(&mut tx, "hostling_failed").await?,
        paused,
        paused_groups,
        activity: activity(&mut tx).await?,
        nodes: nodes(&mut tx, &claimed, shared.lease.node()).await?,
    };
    tx.commit().await?;
    Ok(overview)
}

pub(crate) async fn running_elsewhere(shared: &Shared) -> Result<Vec<RunningRun>> {
    let select = sql(
        "SELECT run.id, job.key, trigger_name, attempt, claimed_at, node.name
        FROM hostling_node AS node CROSS JOIN hostling_run AS run CROSS JOIN hostling_job AS job
        WHERE node.id <> $2 AND run.lane > $1 AND run.lane = $1 + node.id AND job.id = run.job_id",
    );
    let select = (select.bind(lane::CLAIMED)).bind(shared.lease.node().unwrap_or_default());
    let read = |row: &mut Row| RunningRun {
        id: RunId::stored(row.count()),
        job: row.text().into(),
        trigger: row.maybe_text(),
        attempt: row.count(),
        started_at: row.time(),
        node: row.maybe_text(),
    };
    let mut tx = shared.pool.report().await?;
    let runs = tx.read(select, read).await?;
    tx.commit().await?;
    Ok(runs)
}

async fn count(tx: &mut Tx, table: &str) -> Result<u64> {
    let row = tx.row(sql(format!("SELECT count(*) FROM {table}"))).await?;
    Ok(row.map_or(0, |mut row| row.count()))
}

async fn activity(tx: &mut Tx) -> Result<Vec<Minute>> {
    let select = sql(
        "SELECT minute, CAST(sum(succeeded) AS BIGINT), CAST(sum(failed) AS BIGINT),
            CAST(sum(skipped) AS BIGINT)
        FROM hostling_activity WHERE minute > $1 GROUP BY minute ORDER BY minute",
    );
    let oldest = tx.now.as_second().div_euclid(60) - ACTIVITY_MINUTES;
    let read = |row: &mut Row| Minute {
        start: Timestamp::from_second(row.int().saturating_mul(60)).unwrap_or_default(),
        counts: read_counts(row),
    };
    tx.read(select.bind(oldest), read).await
}

async fn nodes(tx: &mut Tx, claimed: &HashMap<i64, u64>, me: Option<i64>) -> Result<Vec<NodeInfo>> {
    let select = sql("SELECT id, name, started_at, seen_at FROM hostling_node
        WHERE expires_at >= $1 ORDER BY id");
    let read = |row: &mut Row| {
        let id = row.int();
        NodeInfo {
            name: row.text(),
            started_at: row.time(),
            seen_at: row.time(),
            runs: claimed.get(&id).copied().unwrap_or_default(),
            is_this_process: me == Some(id),
        }
    };
    let select = select.bind(tx.now);
    tx.read(select, read).await
}
