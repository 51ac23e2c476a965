//! Deleting runs, and remembering how they ended.

use std::time::Duration;

use super::codec::{decode_outcome, encode};
use super::run::Status;
use crate::clock::wall::later;
use crate::scheduler::model::{Outcome, Result};
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{Statement, insert, sql};

/// Three days, after the day in which a duplicate request may still be given the run.
const LIFETIME: Duration = Duration::from_hours(4 * 24);

/// A tick that has succeeded is only for those who await it. Each may take a row.
const TICK_LIFETIME: Duration = Duration::from_hours(1);

/// A statement for [`delete`].
pub(crate) fn deletion(condition: &str) -> Statement {
    let (failed, cancelled) = (Status::Failed as i64, encode(&Outcome::Cancelled));
    sql(format!(
        "DELETE FROM hostling_run WHERE {condition}
        RETURNING id, CASE WHEN state < {failed} THEN '{cancelled}' ELSE outcome END, size, recorded,
            CASE WHEN {} THEN recurs END",
        Status::Succeeded
    ))
}

/// A run's id and outcome, the sizes of what it has in other tables, and a flag if it is a tick that
/// has succeeded.
type Deleted = (i64, Option<String>, Option<i64>, Option<i64>, Option<bool>);

/// Deletes runs with all that belongs to them, and counts them. One that had not finished counts as
/// cancelled.
pub(crate) async fn delete(tx: &mut Tx, deletion: Statement) -> Result<usize> {
    let mut runs: Vec<Deleted> = tx.all(deletion).await?;
    runs.sort_unstable_by_key(|run| run.0);
    let with_data = runs.iter().filter(|run| run.2 > Some(0)).map(|run| run.0);
    let with_attempts = runs.iter().filter(|run| run.3 > Some(0)).map(|run| run.0);
    for (table, ids) in [
        ("hostling_data", Vec::from_iter(with_data)),
        ("hostling_attempt", Vec::from_iter(with_attempts)),
    ] {
        if !ids.is_empty() {
            let delete = sql(format!("DELETE FROM {table} WHERE run_id IN $1"));
            tx.queue(delete.list(ids)).await?;
        }
    }
    let ranges = Vec::from_iter(runs.chunk_by(|a, b| a.0 + 1 == b.0 && (&a.1, a.4) == (&b.1, b.4)));
    let ranges = insert("hostling_outcome", &ranges)
        .column("last_id", |runs| runs[runs.len() - 1].0)
        .column("first_id", |runs| runs[0].0)
        .column("outcome", |runs| runs[0].1.as_deref())
        .column("expires_at", |runs| {
            later(tx.now, runs[0].4.map_or(LIFETIME, |_| TICK_LIFETIME))
        });
    tx.queue_batch(ranges.ending("ON CONFLICT DO NOTHING"))
        .await?;
    Ok(runs.len())
}

/// A statement for [`of`].
pub(crate) fn find(ids: &[i64]) -> Statement {
    let range = "FROM hostling_outcome WHERE last_id >= run.id ORDER BY last_id LIMIT 1";
    // One statement, so that a run which is deleted meanwhile is seen in one of its places.
    let find = sql(format!(
        "SELECT id, state, (SELECT outcome FROM hostling_run WHERE id = run.id),
            (SELECT first_id {range}), (SELECT outcome {range})
        FROM (SELECT wanted.value AS id, (SELECT state FROM hostling_run WHERE id = wanted.value)
            AS state FROM EACH $1 AS wanted) AS run
        WHERE coalesce(state, $2) >= $2"
    ));
    find.list(ids.iter().copied()).bind(Status::Failed as i64)
}

/// The outcomes of those of the runs that are not unfinished: `None` for one that is unknown.
pub(crate) fn of(found: Answer) -> Result<Vec<(i64, Option<Outcome>)>> {
    type Found = (
        i64,
        Option<Status>,
        Option<String>,
        Option<i64>,
        Option<String>,
    );
    let outcome = |(id, status, own, first_id, shared): Found| match (status, first_id) {
        (Some(_), _) => (id, Some(decode_outcome(own.as_deref()))),
        (None, Some(first_id)) if first_id <= id => (id, Some(decode_outcome(shared.as_deref()))),
        _ => (id, None),
    };
    Ok(found.rows()?.into_iter().map(outcome).collect())
}
