//! How many runs of each job have not finished, without counting them.
//!
//! Each transaction adds its changes to the change log, which takes no lock. Pruning the log moves
//! them into `hostling_unfinished`.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::scheduler::model::Result;
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::change_log::UNFINISHED;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{Statement, insert, sql};

/// A statement for [`of`].
pub(crate) fn count(jobs: Option<Vec<i64>>) -> Statement {
    let which = jobs.as_ref().map_or("true", |_| "job_id IN $1");
    let count = sql(format!(
        "SELECT job_id, CAST(sum(runs) AS BIGINT) {}",
        sums(which)
    ));
    jobs.into_iter().fold(count, Statement::list)
}

/// A query for the jobs that have any, as its column `job`.
pub(crate) fn jobs() -> String {
    format!("SELECT job_id AS job {}", sums("true"))
}

fn sums(which: &str) -> String {
    format!(
        "FROM (SELECT job_id, runs FROM hostling_unfinished WHERE {which}
            UNION ALL SELECT job_id, runs FROM hostling_change_log WHERE rank = {UNFINISHED} AND {which}
        ) AS changes GROUP BY job_id HAVING sum(runs) > 0"
    )
}

/// The jobs that have any. Some may have been removed.
pub(crate) fn of(count: Answer) -> Result<HashMap<i64, u64>> {
    Ok(count.rows()?.into_iter().collect())
}

/// Deletes the log entries of the transactions from `first` and before `end`.
pub(crate) async fn prune_log(tx: &mut Tx, first: i64, end: i64) -> Result {
    let delete = sql(
        "DELETE FROM hostling_change_log WHERE tx >= $1 AND tx < $2 RETURNING job_id, rank, runs",
    );
    let mut changes = BTreeMap::<i64, i64>::new();
    for (job, rank, runs) in tx
        .all::<(i64, i64, i64)>(delete.bind(first).bind(end))
        .await?
    {
        if rank == UNFINISHED {
            *changes.entry(job).or_default() += runs;
        }
    }
    let changes = Vec::from_iter(changes.into_iter().filter(|&(_, runs)| runs != 0));
    let add = insert("hostling_unfinished", &changes)
        .column("job_id", |(job, _)| *job)
        .column("runs", |(_, runs)| *runs)
        .ending(
            "ON CONFLICT (job_id) DO UPDATE SET runs = hostling_unfinished.runs + excluded.runs",
        );
    tx.queue_batch(add).await?;
    let forget = sql(
        "DELETE FROM hostling_unfinished WHERE job_id IN $1 AND (runs = 0
        OR NOT EXISTS (SELECT 1 FROM hostling_job WHERE id = job_id))",
    );
    tx.queue(forget.list(changes.iter().map(|&(job, _)| job)))
        .await
        .map(drop)
}
