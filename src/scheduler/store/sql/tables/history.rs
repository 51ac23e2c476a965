//! Run history: each job's last attempts and totals, and counts by the minute.

use std::collections::BTreeMap;
use std::iter::repeat;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::codec::{decode, encode};
use super::job::JobRow;
use super::job_state::Field;
use super::summary::minute_of;
use super::versioned::Versioned;
use crate::scheduler::model::{Counts, Ending, JobKey, Outcome, Result, Run, RunId, RunRecord};
use crate::scheduler::store::db::change_log::Count;
use crate::scheduler::store::db::connection::Connection;
use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{rows, sql};

const BATCHES: Versioned = Versioned {
    table: "hostling_batch",
    key: &["job_id"],
    version: "attempts",
};

/// An attempt as it is stored, without its output.
#[derive(Serialize, Deserialize)]
struct AttemptRecord {
    run: u64,
    trigger: Option<String>,
    attempt: u32,
    scheduled_at: Timestamp,
    started_at: Timestamp,
    duration: Duration,
    outcome: Outcome,
}

impl AttemptRecord {
    fn new(run: &Run, ending: &Ending) -> Self {
        Self {
            run: run.id.number(),
            trigger: run.trigger().map(Into::into),
            attempt: run.attempt,
            scheduled_at: run.scheduled_at,
            started_at: ending.started_at,
            duration: ending.duration,
            outcome: ending.outcome.clone(),
        }
    }

    fn of(self, job: &JobKey, output: String) -> RunRecord {
        RunRecord {
            id: RunId::stored(self.run),
            job: job.clone(),
            trigger: self.trigger,
            attempt: self.attempt,
            scheduled_at: self.scheduled_at,
            started_at: self.started_at,
            duration: self.duration,
            outcome: self.outcome,
            output,
        }
    }
}

/// The columns `record` and `output` of `hostling_attempt`.
pub(crate) fn encode_attempt(run: &Run, ending: &Ending) -> (String, String) {
    (
        encode(&AttemptRecord::new(run, ending)),
        encode(&ending.output),
    )
}

pub(crate) fn decode_attempt(
    job: &JobKey,
    (record, output): &(String, String),
) -> Option<RunRecord> {
    Some(
        decode::<AttemptRecord>(record)
            .ok()?
            .of(job, decode(output).ok()?),
    )
}

impl FromRow for Counts {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            succeeded: row.get()?,
            failed: row.get()?,
            skipped: row.get()?,
        })
    }
}

/// A subquery for one column of the latest `hostling_batch` row of the job with id `job`.
pub(crate) fn of_last_batch(column: &str, job: &str) -> String {
    BATCHES.column(column, job)
}

/// A condition on `hostling_batch`: for each `job` in the table `jobs`, the batches that ended at least
/// `newest` and fewer than `oldest` attempts ago.
fn batches_between(dialect: &SqlDialect, jobs: &str, newest: &str, oldest: &str) -> String {
    let last = of_last_batch("attempts", "wanted.job");
    let between = format!(
        "job_id = wanted.job AND attempts <= {last} - {newest} AND attempts > {last} - {oldest}"
    );
    dialect.rows_for_each(jobs, ("hostling_batch", "job_id, attempts"), &between)
}

/// The last `count` attempts of each of the jobs, newest first. Unreadable ones are left out.
pub(crate) async fn last_attempts(
    connection: &mut dyn Connection,
    jobs: &[JobRow],
    count: usize,
    with_output: bool,
) -> Result<HashMap<i64, Vec<RunRecord>>> {
    let outputs = if with_output { "outputs" } else { "'[]'" };
    let select = sql(format!(
        "SELECT job_id, records, {outputs} FROM hostling_batch WHERE {} ORDER BY attempts DESC",
        batches_between(connection.dialect(), "{rows}", "0", "$1")
    ));
    let wanted = rows(jobs).column("job", |job| job.id);
    let select = wanted.within(select.bind(count));
    let keys = HashMap::from_iter(jobs.iter().map(|job| (job.id, &job.key)));
    let mut found = HashMap::<_, Vec<_>>::default();
    for (job, records, outputs) in connection
        .send_returning::<(i64, String, String)>(select)
        .await?
    {
        let records: Vec<AttemptRecord> = decode(&records).unwrap_or_default();
        let outputs: Vec<String> = decode(&outputs).unwrap_or_default();
        let attempts = records
            .into_iter()
            .zip(outputs.into_iter().chain(repeat(String::new())));
        let list = found.entry(job).or_default();
        let room = count.saturating_sub(list.len());
        list.extend(
            attempts
                .take(room)
                .map(|(it, output)| it.of(keys[&job], output)),
        );
    }
    Ok(found)
}

/// What one transaction adds to the history of the jobs that it has locked.
#[derive(Default)]
pub(crate) struct Additions<'a> {
    by_job: BTreeMap<i64, (Counts, Attempts<'a>)>,
}

type Attempts<'a> = Vec<(&'a Run, &'a Ending)>;

impl<'a> Additions<'a> {
    pub(crate) fn attempt(&mut self, job: i64, run: &'a Run, ending: &'a Ending) {
        let (counts, attempts) = self.by_job.entry(job).or_default();
        counts.count(&ending.outcome);
        attempts.push((run, ending));
    }

    pub(crate) fn skip(&mut self, job: i64) {
        self.by_job.entry(job).or_default().0.skipped += 1;
    }

    /// Queues the writes, without waiting for an answer. Each job keeps its last `length` attempts.
    pub(crate) async fn save(self, tx: &mut Tx, length: usize) -> Result {
        if !self.by_job.is_empty() {
            self.save_attempts(tx, length).await?;
        }
        self.save_counts(tx).await
    }

    /// Saves only the counts, which is all that skipped ticks need.
    pub(crate) async fn save_counts(self, tx: &mut Tx) -> Result {
        let (minute, mut skipped) = (minute_of(tx.now), Vec::new());
        for (job, (counts, _)) in self.by_job {
            let kinds = [Count::Succeeded, Count::Failed, Count::Skipped].into_iter();
            (kinds
                .zip([counts.succeeded, counts.failed, counts.skipped])
                .filter(|it| it.1 > 0))
            .for_each(|(kind, count)| tx.log.count(kind, minute, count as i64));
            skipped.extend((counts.skipped > 0).then_some((job, counts.skipped)));
        }
        Field::SkippedTicks.change(tx, &skipped).await
    }

    async fn save_attempts(&self, tx: &mut Tx, length: usize) -> Result {
        let jobs = Vec::from_iter(self.by_job.iter().filter(|(_, it)| !it.1.is_empty()));
        let has_output = jobs
            .iter()
            .flat_map(|(_, it)| &it.1)
            .any(|it| !it.1.output.is_empty());
        let last = |column| of_last_batch(column, "batch.job");
        let totals = ["attempts", "succeeded", "failed"];
        let totals = totals.map(|column| format!("coalesce({}, 0) + {column}", last(column)));
        let statement = sql(format!(
            "INSERT INTO hostling_batch SELECT job, {}, records, outputs, coalesce(succeeded_at, {})
            FROM {{rows}} AS batch WHERE (SELECT id FROM hostling_job WHERE id = job) IS NOT NULL",
            totals.join(", "),
            last("succeeded_at")
        ));
        let sizes = |name| {
            rows(&jobs)
                .column("job", |(job, _)| **job)
                .column(name, |(_, (_, attempts))| attempts.len())
        };
        let add = sizes("attempts")
            .column("succeeded", |(_, (counts, _))| counts.succeeded as i64)
            .column("failed", |(_, (counts, _))| counts.failed as i64)
            .column("succeeded_at", |(_, (_, attempts))| {
                let last = attempts.iter().rfind(|it| it.1.outcome.is_success());
                last.map(|it| it.1.ended_at())
            })
            .column("records", |(_, it)| {
                encode_last(&it.1, length, AttemptRecord::new)
            })
            .column("outputs", |(_, it)| {
                encode_last(&it.1, length, |_, ending| &ending.output)
            });
        tx.queue_batch(add.within(statement.private(has_output)))
            .await?;

        // Delete only the batches that this one has pushed past `length`, so as to scan no dead rows.
        let old = batches_between(tx.dialect(), "{rows}", "$1", "$1 - wanted.added");
        let trim = sql(format!("DELETE FROM hostling_batch WHERE {old}")).bind(length);
        tx.queue_batch(sizes("added").within(trim)).await.map(drop)
    }
}

/// Deletes every batch beyond the last `length` attempts. Saving misses some after `length` is lowered.
pub(crate) async fn shorten(tx: &mut Tx, length: usize) -> Result {
    let jobs = "(SELECT id AS job FROM hostling_job)";
    let old = batches_between(tx.dialect(), jobs, "$1", "$2");
    let delete = sql(format!("DELETE FROM hostling_batch WHERE {old}"));
    tx.queue(delete.bind(length).bind(i64::MAX)).await.map(drop)
}

fn encode_last<'a, T: Serialize>(
    attempts: &Attempts<'a>,
    length: usize,
    part: impl Fn(&Run, &'a Ending) -> T,
) -> String {
    let last = attempts.iter().rev().take(length);
    encode(&Vec::from_iter(last.map(|(run, ending)| part(run, ending))))
}
