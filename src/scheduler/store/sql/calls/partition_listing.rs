//! Snapshots of partitions.

use super::job_listing::job_filter;
use super::run_ranges::IndexRanges;
use crate::scheduler::model::{JobKey, PartitionInfo, Query, Result, RunId};
use crate::scheduler::rules::partition::PartitionLoad;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::job;
use crate::scheduler::store::sql::tables::run::{CLAIMED, IN_TURN, Status};

pub(crate) async fn partitions(shared: &SharedStore, query: &Query) -> Result<Vec<PartitionInfo>> {
    let (mut tx, failed) = (shared.pool.report().await?, Status::Failed);
    let with_failures =
        IndexRanges::of_status(failed).list() + " SELECT DISTINCT head / 16 FROM ranges";
    let with_failures: Vec<i64> = tx.all(sql(with_failures)).await?;
    let with_failures = job::load(&mut *tx, with_failures).await?.into_values();
    let ordered =
        with_failures.filter(|job| job.settings().is_ok_and(|it| it.ordered_per_partition));

    let (jobs, bind_jobs) = job_filter(tx.dialect(), query);
    let (none, zero) = ("CAST(NULL AS BIGINT)", "CAST(0 AS BIGINT)");
    let key = (query.partition.as_ref()).map_or("true", |_| "partition_key = $7");
    // Nulls are dropped in `HAVING`: `partition_key IS NOT NULL` would scan every run of every partition.
    let part = |columns: String, rows: String| {
        format!(
            "SELECT job_id, partition_key, {columns} FROM {rows} AND {key}
            GROUP BY job_id, partition_key HAVING count(partition_key) > 0"
        )
    };
    let parts = [
        part(
            format!("count(*) AS ready, {zero} AS running, {none} AS failed, {none} AS held"),
            format!("hostling_run WHERE {IN_TURN}"),
        ),
        part(
            format!("0, count(*), {none}, {none}"),
            format!("hostling_run WHERE {CLAIMED}"),
        ),
        part(
            format!("0, 0, min(id), {none}"),
            format!("hostling_run WHERE {failed} AND job_id IN $4"),
        ),
        part(
            format!("0, 0, {none}, max(held_until)"),
            "hostling_turn WHERE held_until > $5".into(),
        ),
    ];
    // A subquery, because with a join the planner could count the parts again for each job.
    let select = sql(format!(
        "SELECT key, partition_key, max(ready), max(running), min(failed), {none}, max(held)
        FROM (SELECT (SELECT key FROM hostling_job WHERE id = job_id AND {jobs}) AS key, * FROM ({}) AS part)
            AS named WHERE key IS NOT NULL GROUP BY key, partition_key
        ORDER BY min(failed) IS NULL AND max(held) IS NULL, max(ready) + max(running) DESC, key, partition_key
        LIMIT $6",
        parts.join(" UNION ALL ")
    ));
    let (now, select) = (tx.now, bind_jobs(select).list(ordered.map(|job| job.id)));
    let select = select
        .bind(now.as_nanosecond() as i64)
        .bind(query.max_items());
    let rows = tx.all(select.bind(query.partition.as_deref())).await?;
    tx.commit().await?;
    type Found = (JobKey, String, u64, u64, Option<u64>, PartitionLoad);
    let info = |(job, key, ready, running, failed, load): Found| PartitionInfo {
        job,
        key,
        ready,
        running,
        held_by: failed.map(RunId::stored),
        held_until: load.hold_ends(now),
    };
    Ok(rows.into_iter().map(info).collect())
}
