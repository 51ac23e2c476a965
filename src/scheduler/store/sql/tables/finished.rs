//! Rows of `hostling_finished`.
//!
//! Finished runs with consecutive ids share a row. Moving a run into such a row costs PostgreSQL a fifth
//! of what updating the run's own row would.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::codec::{decode, decode_outcome, encode, encode_outcome};
use super::run::RunRow;
use super::span::Span;
use crate::scheduler::model::{Ending, Outcome, PartitionKey, Result, Run, RunId, RunState, Tick};
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Statement, rows, sql};
use crate::throttle::priority::Priority;

/// Limits on one row, since looking up a run reads its whole row, and retention by bytes deletes whole
/// rows.
pub(crate) const MAX_RUNS: usize = 64;
const MAX_BYTES: usize = 32 << 10;

/// A run that has just succeeded or been cancelled.
pub(crate) struct EndedRun {
    pub(crate) row: RunRow,
    pub(crate) outcome: Outcome,
    /// The last attempt's start and duration, if that attempt has no row in `hostling_attempt`.
    pub(crate) last_attempt: Option<(Timestamp, Duration)>,
    pub(crate) result: Option<Box<str>>,
}

impl EndedRun {
    fn bytes(&self) -> usize {
        self.row.size + self.row.recorded.1
    }
}

/// A run's priority, attempt, trigger and scheduled time, then its last attempt's start and duration.
/// The times are in microseconds before the row's `ended_at`, and the duration is in nanoseconds.
#[derive(Serialize, Deserialize)]
struct FinishedRecord(Priority, u32, Option<String>, i64, Option<(i64, u64)>);

/// Queues the statement that copies the runs from `hostling_run`. They must be in id order.
pub(super) async fn add(tx: &mut Tx, runs: &[&EndedRun]) -> Result {
    let (now, mut size) = (tx.now, (0, 0));
    let share_a_row = |before: &&EndedRun, next: &&EndedRun| {
        size = (
            size.0 + 1,
            size.1 + before.bytes() + before.result.as_deref().map_or(0, str::len),
        );
        let shares = before.row.id() + 1 == next.row.id()
            && (before.row.job, &before.outcome) == (next.row.job, &next.outcome)
            && size.0 < MAX_RUNS
            && size.1 < MAX_BYTES;
        size = if shares { size } else { (0, 0) };
        shares
    };
    let groups = Vec::from_iter(runs.chunk_by(share_a_row));
    let ago = |time: Timestamp| now.as_microsecond() - time.as_microsecond();
    let record = |&EndedRun {
                      row: RunRow { run, .. },
                      last_attempt,
                      ..
                  }: &&EndedRun| {
        let last = last_attempt.map(|(began, took)| (ago(began), took.as_nanos() as u64));
        let trigger = run.trigger().map(Into::into);
        FinishedRecord(
            run.priority,
            run.attempt,
            trigger,
            ago(run.scheduled_at),
            last,
        )
    };
    let partitions = |runs: &[&EndedRun]| {
        let keys = runs
            .iter()
            .map(|it| it.row.run.partition().unwrap_or_default());
        (keys.clone().any(|key| !key.is_empty()))
            .then(|| format!("\n{}\n", Vec::from_iter(keys).join("\n")))
    };
    // A conflict means that another node has ended one of the runs. The delete that follows detects that.
    // The lines of data must be in id order. Both databases aggregate a lone subquery in its own order,
    // whereas an `ORDER BY` in the aggregate makes PostgreSQL sort.
    let add = sql(format!(
        "INSERT INTO hostling_finished SELECT high, low, job, $1,
            bytes + coalesce((SELECT sum(octet_length(value)) FROM hostling_value WHERE {}), 0),
            outcome, partitions, records,
            (SELECT string_agg(coalesce(data, ''), $2)
                FROM (SELECT data FROM hostling_run WHERE {} ORDER BY id) AS in_order)
        FROM {{rows}} AS wanted WHERE true ON CONFLICT DO NOTHING",
        Span::covers("run_id"),
        Span::covers("id"),
    ));
    let groups = rows(&groups)
        .column("low", |runs| runs[0].row.id())
        .column("high", |runs| runs[runs.len() - 1].row.id())
        .column("job", |runs| runs[0].row.job)
        .column("bytes", |runs| {
            runs.iter().map(|it| it.bytes()).sum::<usize>()
        })
        .column("outcome", |runs| encode_outcome(&runs[0].outcome))
        .column("partitions", |runs| partitions(runs))
        .column("records", |runs| {
            encode(&Vec::from_iter(runs.iter().map(record)))
        });
    (tx.queue_batch(groups.within(add.bind(now).bind("\n")))
        .await)
        .map(drop)
}

/// A run, as it is read back.
pub(crate) struct FinishedRun {
    pub(crate) run: Run,
    pub(crate) job: i64,
    pub(crate) outcome: Outcome,
    pub(crate) ended_at: Timestamp,
    /// The last attempt, if it has no row in `hostling_attempt`.
    pub(crate) last_attempt: Option<Ending>,
    /// `None` if the run has no data, or its data is in `hostling_data`.
    pub(crate) data: Option<String>,
}

/// The runs of one row, highest id first.
pub(crate) struct FinishedRow(pub(crate) Vec<FinishedRun>);

impl FinishedRow {
    pub(crate) const COLUMNS: &str =
        "first_id, last_id, job_id, ended_at, outcome, partitions, records";
}

impl FromRow for FinishedRow {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (first, last, job, ended_at): (u64, u64, i64, Timestamp) = row.get()?;
        let (outcome, partitions, records, data): (
            Option<String>,
            Option<String>,
            String,
            Option<String>,
        ) = row.get()?;
        let outcome = decode_outcome(outcome.as_deref());
        let mut partitions = partitions_in(partitions.as_deref());
        let mut data = data.iter().flat_map(|lines| lines.rsplit('\n'));
        let line = |line: Option<&str>| line.filter(|it| !it.is_empty()).map(String::from);
        let before_end = |micros| {
            Timestamp::from_microsecond(ended_at.as_microsecond().saturating_sub(micros))
                .unwrap_or(ended_at)
        };
        let run =
            |(number, FinishedRecord(priority, attempt, trigger, scheduled, last))| FinishedRun {
                run: Run {
                    state: match outcome.is_success() {
                        true => RunState::Succeeded,
                        false => RunState::Cancelled,
                    },
                    attempt,
                    partition: line(partitions.next()).map(PartitionKey::new),
                    tick: trigger.map(|name| Tick {
                        trigger: name.into(),
                        recurs: false,
                        series: None,
                    }),
                    ..Run::new(RunId::stored(number), priority, before_end(scheduled))
                },
                job,
                outcome: outcome.clone(),
                ended_at,
                last_attempt: last.map(|(began, took)| Ending {
                    duration: Duration::from_nanos(took),
                    ..Ending::bare(Outcome::Succeeded, before_end(began))
                }),
                data: line(data.next()),
            };
        let records: Vec<FinishedRecord> = decode(&records).unwrap_or_default();
        Ok(Self(
            (first..=last)
                .rev()
                .zip(records.into_iter().rev())
                .map(run)
                .collect(),
        ))
    }
}

/// The lines of the column `partitions`, last run first.
pub(crate) fn partitions_in(column: Option<&str>) -> impl Iterator<Item = &str> {
    column
        .into_iter()
        .flat_map(|lines| lines.rsplit('\n').skip(1))
}

/// Gives the [rows](FinishedRow) that may contain the runs.
pub(crate) fn find(tx: &Tx, runs: impl IntoIterator<Item = i64>) -> Statement {
    let rows = "SELECT (SELECT min(last_id) FROM hostling_finished WHERE last_id >= wanted.value)
        FROM EACH $1 AS wanted";
    let (columns, rows) = (
        FinishedRow::COLUMNS,
        tx.dialect().in_query.replace("{query}", rows),
    );
    sql(format!(
        "SELECT {columns}, data FROM hostling_finished WHERE last_id {rows}"
    ))
    .list(runs)
}
