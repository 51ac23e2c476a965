//! What has happened: each job's last attempts and totals, failed runs, and counts by the minute.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::codec::{decode, encode};
use super::run::RunRow;
use crate::clock::wall::later;
use crate::scheduler::error::Result;
use crate::scheduler::info::Counts;
use crate::scheduler::info::HISTORY;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::live::Ending;
use crate::scheduler::run::record::{Outcome, RunRecord};
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::{Row, insert};

const SLOTS: usize = HISTORY;
/// A broken job on a short interval would otherwise fill the disk with failed runs.
const FAILED_TICK_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

/// An attempt that has ended.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub(crate) run: &'a RunRow,
    pub(crate) ending: &'a Ending,
}

/// An attempt as it is stored, without its output.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    run: u64,
    trigger: Option<String>,
    attempt: u32,
    scheduled_at: Timestamp,
    pub(crate) started_at: Timestamp,
    duration: Duration,
    pub(crate) outcome: Outcome,
}

impl Attempt<'_> {
    fn record(&self) -> Record {
        Record {
            run: self.run.id.unsigned_abs(),
            trigger: self.run.trigger_name.clone(),
            attempt: self.run.attempt,
            scheduled_at: self.run.scheduled_at,
            started_at: self.ending.started_at,
            duration: self.ending.duration,
            outcome: self.ending.outcome.clone(),
        }
    }

    pub(crate) fn as_shown(&self, job: &JobKey) -> RunRecord {
        self.record().shown(job, self.ending.output.clone())
    }
}

impl Record {
    fn shown(self, job: &JobKey, output: String) -> RunRecord {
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

/// Reads the columns `record` and `output`.
pub(crate) fn read_record(job: &JobKey, row: &mut Row) -> Option<RunRecord> {
    let (record, output) = (row.text(), row.text());
    let record: Record = decode(&record).ok()?;
    Some(record.shown(job, decode(&output).unwrap_or_default()))
}

/// What one transaction adds to the history of the jobs that it has locked.
#[derive(Default)]
pub(crate) struct Additions<'a> {
    by_job: BTreeMap<i64, (Counts, Vec<Attempt<'a>>)>,
    failed: Vec<Attempt<'a>>,
}

impl<'a> Additions<'a> {
    pub(crate) fn attempt(&mut self, attempt: Attempt<'a>) {
        let (counts, attempts) = self.by_job.entry(attempt.run.job).or_default();
        counts.count(&attempt.ending.outcome);
        attempts.push(attempt);
    }

    pub(crate) fn failed_run(&mut self, last_attempt: Attempt<'a>) {
        self.failed.push(last_attempt);
    }

    pub(crate) fn skip(&mut self, job: i64) {
        self.by_job.entry(job).or_default().0.skipped += 1;
    }

    pub(crate) async fn save(self, tx: &mut Tx, node: i64) -> Result {
        if self.by_job.is_empty() {
            return Ok(());
        }
        self.save_attempts(tx).await?;
        self.save_failed(tx).await?;
        let mut total = Counts::default();
        (self.by_job.values()).for_each(|(counts, _)| total.add(*counts));
        let minute = insert("hostling_activity", std::slice::from_ref(&total))
            .column("minute", |_| tx.now.as_second().div_euclid(60))
            .column("node_id", |_| node)
            .column("succeeded", |total| total.succeeded as i64)
            .column("failed", |total| total.failed as i64)
            .column("skipped", |total| total.skipped as i64)
            .ending(
                "ON CONFLICT (minute, node_id) DO UPDATE SET
                    succeeded = hostling_activity.succeeded + excluded.succeeded,
                    failed = hostling_activity.failed + excluded.failed,
                    skipped = hostling_activity.skipped + excluded.skipped",
            );
        tx.insert(minute).await.map(drop)
    }

    async fn save_attempts(&self, tx: &mut Tx) -> Result {
        let jobs = Vec::from_iter(&self.by_job);
        let tallies = insert("hostling_tally", &jobs)
            .column("job_id", |(job, _)| **job)
            .column("attempts", |(_, (_, attempts))| attempts.len())
            .column("succeeded", |(_, (counts, _))| counts.succeeded as i64)
            .column("failed", |(_, (counts, _))| counts.failed as i64)
            .column("skipped", |(_, (counts, _))| counts.skipped as i64)
            .ending(
                "ON CONFLICT (job_id) DO UPDATE SET
                    attempts = hostling_tally.attempts + excluded.attempts,
                    succeeded = hostling_tally.succeeded + excluded.succeeded,
                    failed = hostling_tally.failed + excluded.failed,
                    skipped = hostling_tally.skipped + excluded.skipped
                RETURNING job_id, attempts",
            );
        let mut numbered = Vec::new();
        for mut tally in tx.insert(tallies).await? {
            let (attempts, total) = (&self.by_job[&tally.int()].1, tally.int());
            // Earlier ones would be overwritten by this same batch.
            numbered.extend((1..=total).rev().zip(attempts.iter().rev().take(SLOTS)));
        }
        let entries = insert("hostling_history", &numbered)
            .column("job_id", |(_, attempt)| attempt.run.job)
            .column("slot", |(number, _)| number % SLOTS as i64)
            .column("number", |(number, _)| *number)
            .column("record", |(_, attempt)| encode(&attempt.record()))
            .column("output", |(_, attempt)| encode(&attempt.ending.output))
            .ending(
                "ON CONFLICT (job_id, slot) DO UPDATE SET
                    number = excluded.number, record = excluded.record, output = excluded.output",
            );
        tx.insert(entries).await.map(drop)
    }

    async fn save_failed(&self, tx: &mut Tx) -> Result {
        let tick_expiry = later(tx.now, FAILED_TICK_LIFETIME);
        let failed = insert("hostling_failed", &self.failed)
            .column("run_id", |it| it.run.id)
            .column("job_id", |it| it.run.job)
            .column("priority", |it| it.run.priority)
            .column("expires_at", |it| it.run.recurs.then_some(tick_expiry))
            .column("record", |it| encode(&it.record()))
            .column("output", |it| encode(&it.ending.output))
            .column("data", |it| it.run.data.as_deref())
            .ending("ON CONFLICT (run_id) DO NOTHING");
        tx.insert(failed).await.map(drop)
    }
}
