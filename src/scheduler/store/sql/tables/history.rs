//! What has happened: each job's last attempts and totals, and counts by the minute.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::codec::{decode, encode};
use crate::scheduler::model::{
    Counts, Ending, HISTORY, JobKey, Outcome, Result, Run, RunId, RunRecord,
};
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::row::{FromRow, Row};
use crate::scheduler::store::sql::db::statement::insert;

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

/// The columns `record` and `output`.
pub(crate) fn encode_attempt(run: &Run, ending: &Ending) -> (String, String) {
    let record = Record {
        run: run.id.number(),
        trigger: run.trigger().map(Into::into),
        attempt: run.attempt,
        scheduled_at: run.scheduled_at,
        started_at: ending.started_at,
        duration: ending.duration,
        outcome: ending.outcome.clone(),
    };
    (encode(&record), encode(&ending.output))
}

pub(crate) fn decode_attempt(
    job: &JobKey,
    (record, output): &(String, String),
) -> Option<RunRecord> {
    let record: Record = decode(record).ok()?;
    Some(RunRecord {
        id: RunId::stored(record.run),
        job: job.clone(),
        trigger: record.trigger,
        attempt: record.attempt,
        scheduled_at: record.scheduled_at,
        started_at: record.started_at,
        duration: record.duration,
        outcome: record.outcome,
        output: decode(output).ok()?,
    })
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

/// What one transaction adds to the history of the jobs that it has locked.
#[derive(Default)]
pub(crate) struct Additions<'a> {
    by_job: BTreeMap<i64, (Counts, Attempts<'a>)>,
}

type Attempts<'a> = Vec<(Run, &'a Ending)>;

impl<'a> Additions<'a> {
    pub(crate) fn attempt(&mut self, job: i64, run: Run, ending: &'a Ending) {
        let (counts, attempts) = self.by_job.entry(job).or_default();
        counts.count(&ending.outcome);
        attempts.push((run, ending));
    }

    pub(crate) fn skip(&mut self, job: i64) {
        self.by_job.entry(job).or_default().0.skipped += 1;
    }

    pub(crate) async fn save(self, tx: &mut Tx, node: i64) -> Result {
        if self.by_job.is_empty() {
            return Ok(());
        }
        self.save_attempts(tx).await?;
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
        tx.send(minute).await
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
        for (job, total) in tx.send_returning::<(i64, i64)>(tallies).await? {
            // Earlier ones would be overwritten by this same batch.
            let latest = self.by_job[&job].1.iter().rev().take(HISTORY);
            for (number, (run, ending)) in (1..=total).rev().zip(latest) {
                numbered.push((job, number, encode_attempt(run, ending)));
            }
        }
        let entries = insert("hostling_history", &numbered)
            .column("job_id", |(job, ..)| *job)
            .column("slot", |(_, number, _)| number % HISTORY as i64)
            .column("number", |(_, number, _)| *number)
            .column("record", |(.., attempt)| attempt.0.as_str())
            .column("output", |(.., attempt)| attempt.1.as_str())
            .ending(
                "ON CONFLICT (job_id, slot) DO UPDATE SET
                    number = excluded.number, record = excluded.record, output = excluded.output",
            );
        tx.send(entries).await
    }
}
