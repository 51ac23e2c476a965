//! Finding the newest runs of a state or a partition, without reading them all.
//!
//! No index has these runs in order of id. But each index is a series of ranges that are in that
//! order: one for each job, or for each job and rank. So a page is merged from the ends of the ranges,
//! and costs one lookup in each range, however long the range is.

use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::sql::tables::queue;
use crate::scheduler::store::sql::tables::run::{NOT_CLAIMED, Status};

/// The [ranges](queue::ranges) of an index that hold the runs of one status or partition.
pub(super) struct IndexRanges {
    /// The rest of a `SELECT` for the first run beyond the range `head`.
    next: String,
    /// A condition on the index's first columns, for the range `head`.
    prefix: String,
    /// The index column before `id`, and its value in the range `head`.
    last: (&'static str, &'static str),
}

impl IndexRanges {
    /// Uses the index `hostling_run_queue`, so `status` must be that of an unclaimed run.
    pub(super) fn of_status(status: Status) -> Self {
        Self {
            next: queue::next_queue(&format!("hostling_run WHERE {status}")),
            prefix: format!("{status} AND job_id = head / 16"),
            last: ("rank", "head % 16"),
        }
    }

    /// Uses the index `hostling_run_partition`, which has no ranks and no claimed runs.
    pub(super) fn of_partition(key: &str) -> Self {
        let prefix = format!("partition_key = {key} AND {NOT_CLAIMED}");
        Self {
            next: format!(
                "job_id * 16 + 15 FROM hostling_run WHERE {prefix}
                AND job_id >= (head + 1) / 16 ORDER BY job_id"
            ),
            prefix,
            last: ("job_id", "head / 16"),
        }
    }

    /// The start of a statement, which defines the table `ranges` with the column `head`.
    pub(super) fn list(&self) -> String {
        queue::ranges(&self.next)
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
        let (prefix, (column, value)) = (&self.prefix, self.last);
        let below = (dialect.ids_below.replace("{column}", column))
            .replace("{value}", value)
            .replace("{before}", before);
        let runs = format!(
            "FROM hostling_run WHERE {prefix} AND {below} AND {condition} ORDER BY {column} DESC, id DESC"
        );
        // A page of `most` runs comes from at most `most` ranges: those with the newest runs.
        let latest = format!(
            "(SELECT head FROM ranges
            WHERE EXISTS (SELECT 1 FROM hostling_job WHERE id = head / 16 AND {jobs})
            ORDER BY coalesce((SELECT id {runs} LIMIT 1), 0) DESC LIMIT {most}) AS latest"
        );
        let ends = (dialect.runs_for_each.replace("{outer}", &latest))
            .replace("{inner}", &format!("{runs} LIMIT {most}"));
        let ranges = self.list();
        format!("{ranges} SELECT head.id FROM {ends} ORDER BY head.id DESC LIMIT {most}")
    }
}
