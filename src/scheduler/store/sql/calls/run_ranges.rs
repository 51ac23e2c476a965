//! Finding and counting the runs of a state or a partition, without reading any others.
//!
//! No index has these runs in order of id. But each index is a series of ranges that are in that
//! order: one for each job, or for each job and rank. So a page is merged from the ends of the ranges,
//! and costs a few lookups in each range, however long the range is.

use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::sql::tables::queue::{self, QueueKind};
use crate::scheduler::store::sql::tables::run::{NOT_CLAIMED, Status};
use crate::scheduler::store::sql::tables::summary;

/// The [ranges](queue::ranges) of an index that hold the runs of one status or partition.
pub(super) struct IndexRanges {
    /// The start of a statement, which defines the table `ranges`.
    pub(super) list: String,
    /// A condition on the index's first columns, for the range `head`.
    prefix: String,
    /// The index column before `id`, and its value in the range `head`.
    last: (&'static str, &'static str),
}

impl IndexRanges {
    /// Uses the index `hostling_run_queue`, so `status` must be that of an unclaimed run.
    pub(super) fn of_status(tx: &Tx, status: Status) -> Self {
        let list = match status {
            // Every run passes through these, so an old snapshot fills them with dead rows.
            Status::Ready => summary::ranges(tx, QueueKind::Runs),
            Status::InPartition => summary::ranges(tx, QueueKind::RunsInPartitions),
            _ => queue::ranges(&queue::next_queue(&format!("hostling_run WHERE {status}"))),
        };
        Self {
            list,
            prefix: format!("{status} AND job_id = head / 16"),
            last: ("rank", "head % 16"),
        }
    }

    /// Uses the index `hostling_run_partition`, which has no ranks and no claimed runs.
    pub(super) fn of_partition(key: &str) -> Self {
        let prefix = format!("partition_key = {key} AND {NOT_CLAIMED}");
        Self {
            list: queue::ranges(&format!(
                "job_id * 16 + 15 FROM hostling_run WHERE {prefix}
                AND job_id >= (head + 1) / 16 ORDER BY job_id"
            )),
            prefix,
            last: ("job_id", "head / 16"),
        }
    }

    /// The rest of a `SELECT` for the runs in the range `head`, read forwards from `first`.
    fn runs(&self) -> String {
        let (prefix, (column, value)) = (&self.prefix, self.last);
        format!(
            "FROM hostling_run WHERE {prefix} AND {column} BETWEEN {value} AND {value}
                AND ({column}, id) >= ({value}, first)"
        )
    }

    /// For each range whose job meets `jobs`, selects the number of runs that meet `condition`.
    pub(super) fn count(&self, jobs: &str, condition: &str) -> String {
        let (list, runs, wanted) = (&self.list, self.runs(), ranges_of(jobs));
        format!("{list} SELECT (SELECT count(*) {runs} AND {condition}) FROM {wanted}")
    }

    /// Selects the `most` highest ids below `before` of the runs that meet `condition`, and whose jobs
    /// meet `jobs`.
    pub(super) fn newest(
        &self,
        dialect: &SqlDialect,
        jobs: &str,
        condition: &str,
        (before, most): (&str, &str),
    ) -> String {
        let (list, prefix, (column, value)) = (&self.list, &self.prefix, self.last);
        let below = (dialect.ids_below.replace("{column}", column))
            .replace("{value}", value)
            .replace("{before}", before);
        let oldest = format!("SELECT id {} ORDER BY {column}, id", self.runs());
        let newest = format!(
            "FROM hostling_run WHERE {prefix} AND {below} AND {condition} ORDER BY {column} DESC, id DESC"
        );
        // A page of `most` runs comes from at most `most` ranges: those with the newest runs.
        let latest = format!(
            "(SELECT head, first FROM {} AND ({oldest} LIMIT 1) < {before}
            ORDER BY coalesce((SELECT id {newest} LIMIT 1), 0) DESC LIMIT {most}) AS latest",
            ranges_of(jobs)
        );
        let found =
            format!("(SELECT count(*) FROM ({oldest} LIMIT {most}) AS oldest WHERE id < {before})");
        let limit = (dialect.backward_limit.replace("{most}", most)).replace("{found}", &found);
        let ends = (dialect.runs_for_each.replace("{outer}", &latest))
            .replace("{inner}", &format!("{newest} LIMIT {limit}"));
        format!("{list} SELECT head.id FROM {ends} ORDER BY head.id DESC LIMIT {most}")
    }
}

/// A table with a `WHERE`: the ranges whose jobs meet `jobs`.
fn ranges_of(jobs: &str) -> String {
    format!("ranges WHERE EXISTS (SELECT 1 FROM hostling_job WHERE id = head / 16 AND {jobs})")
}
