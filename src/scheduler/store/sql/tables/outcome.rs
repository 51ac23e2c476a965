//! Deleting runs, and remembering how they ended.

use std::time::Duration;

use foldhash::HashMap;

use super::codec::{decode_outcome, encode};
use super::dependency;
use super::run::Status;
use super::span::Span;
use crate::clock::wall::later;
use crate::scheduler::model::{Outcome, Result};
use crate::scheduler::rules::after::PredecessorState;
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::change_log::Count;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Statement, insert, rows, sql};

/// How long an outcome is kept: the day in which a duplicate request may be given the run, plus three.
const LIFETIME: Duration = Duration::from_hours(4 * 24);

/// Short, since only callers that await a successful tick need its outcome, and each tick may take a row.
const TICK_LIFETIME: Duration = Duration::from_hours(1);

/// Consecutive runs that had the same outcome, and whose own rows are no longer kept.
pub(crate) struct Gone {
    pub(crate) span: Span,
    /// The encoded outcome, or `None` for a success.
    pub(crate) outcome: Option<String>,
    pub(crate) is_tick: bool,
}

impl FromRow for Gone {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (first, last, outcome) = row.get()?;
        Ok(Self {
            span: Span { first, last },
            outcome,
            is_tick: false,
        })
    }
}

/// The statement to pass to [`delete`], for the runs that meet `condition`.
pub(crate) fn deletion(condition: &str) -> Statement {
    let (failed, cancelled) = (Status::Failed as i64, encode(&Outcome::Cancelled));
    sql(format!(
        "DELETE FROM hostling_run WHERE {condition}
        RETURNING id, id, CASE WHEN state = {failed} THEN outcome ELSE '{cancelled}' END, follows,
            CASE WHEN state <> {failed} THEN job_id END"
    ))
}

/// Deletes runs and their rows in other tables, and gives the number of runs. An unfinished run is
/// recorded as cancelled.
pub(crate) async fn delete(tx: &mut Tx, deletion: Statement) -> Result<usize> {
    let mut runs = Vec::new();
    for (run, follows, unfinished) in tx
        .all::<(Gone, Option<bool>, Option<i64>)>(deletion)
        .await?
    {
        unfinished.inspect(|&job| tx.log.count(Count::Unfinished, job, -1));
        runs.push((run, follows));
    }
    runs.sort_unstable_by_key(|(run, _)| run.span.first);
    let following = runs.iter().filter(|(_, follows)| follows.is_some());
    dependency::release(
        &mut **tx,
        following.map(|(run, _)| run.span.first).collect(),
    )
    .await?;
    let (count, spans) = (
        runs.len(),
        Span::all_of(runs.iter().map(|(run, _)| run.span.first)),
    );
    let marked = dependency::mark(tx, &spans).await?;
    remember(tx, runs.into_iter().map(|(run, _)| run).collect()).await?;
    tx.flush().await?;
    dependency::announce(&mut tx.log, marked).map(|()| count)
}

/// Like [`remember`], but also merges each span of successes with the adjacent rows of successes. Runs
/// end out of order, so the table would otherwise grow by a row for every few runs.
pub(crate) async fn remember_with_neighbours(tx: &mut Tx, gone: Vec<Gone>) -> Result {
    let mut gone = joined(gone);
    delete_details(tx, &gone).await?;
    let successes = gone.iter().filter(|it| it.outcome.is_none());
    let beside = Vec::from_iter(successes.flat_map(|it| [it.span.first - 1, it.span.last + 1]));
    let covers = format!(
        "last_id = (SELECT next.last_id FROM hostling_outcome AS next
            WHERE next.last_id >= wanted.run ORDER BY next.last_id LIMIT 1)
        AND first_id <= wanted.run AND outcome IS NULL {}",
        tx.dialect().skip_locked
    );
    let take = sql(format!(
        "DELETE FROM hostling_outcome WHERE {} RETURNING first_id, last_id, outcome",
        (tx.dialect()).rows_for_each("{rows}", ("hostling_outcome", "last_id"), &covers)
    ));
    let take = rows(&beside).column("run", |&id| id).within(take);
    gone.extend(tx.send_returning::<Gone>(take).await?);
    add(tx, &joined(gone)).await
}

/// Queues the statements that delete the runs' data, attempts and values, and store their outcomes.
pub(crate) async fn remember(tx: &mut Tx, gone: Vec<Gone>) -> Result {
    let gone = joined(gone);
    delete_details(tx, &gone).await?;
    add(tx, &gone).await
}

fn joined(mut gone: Vec<Gone>) -> Vec<Gone> {
    gone.sort_unstable_by_key(|it| it.span.first);
    gone.dedup_by(|next, before| {
        let is_alike = (&next.outcome, next.is_tick) == (&before.outcome, before.is_tick);
        let joins = is_alike && before.span.last + 1 == next.span.first;
        before.span.last = if joins {
            next.span.last
        } else {
            before.span.last
        };
        joins
    });
    gone
}

async fn delete_details(tx: &mut Tx, gone: &[Gone]) -> Result {
    let spans = Vec::from_iter(gone.iter().map(|it| it.span));
    for table in ["hostling_data", "hostling_attempt", "hostling_value"] {
        let rows =
            (tx.dialect()).rows_for_each("{rows}", (table, "run_id"), &Span::covers("run_id"));
        let delete = sql(format!("DELETE FROM {table} WHERE {rows}"));
        tx.queue_batch(Span::rows(&spans).within(delete)).await?;
    }
    Ok(())
}

async fn add(tx: &mut Tx, gone: &[Gone]) -> Result {
    let rows = insert("hostling_outcome", gone)
        .column("last_id", |it| it.span.last)
        .column("first_id", |it| it.span.first)
        .column("outcome", |it| it.outcome.as_deref())
        .column("expires_at", |it| {
            later(tx.now, if it.is_tick { TICK_LIFETIME } else { LIFETIME })
        });
    (tx.queue_batch(rows.ending("ON CONFLICT DO NOTHING")).await).map(drop)
}

/// A statement that looks up how the runs ended. [`of`] reads its answer.
pub(crate) fn find(ids: &[i64]) -> Statement {
    let failed = Status::Failed as i64;
    let shared = |table| {
        format!(
            "(SELECT CASE WHEN first_id <= run.id THEN coalesce(outcome, '') END FROM {table}
            WHERE last_id >= run.id ORDER BY last_id LIMIT 1)"
        )
    };
    // One statement, so that a run that moves between tables meanwhile is still found in one of them.
    let find = sql(format!(
        "SELECT id, state, CASE WHEN state IS NULL THEN coalesce({}, {})
            ELSE (SELECT outcome FROM hostling_run WHERE id = run.id) END
        FROM (SELECT wanted.value AS id, (SELECT state FROM hostling_run WHERE id = wanted.value)
            AS state FROM EACH $1 AS wanted) AS run
        WHERE coalesce(state, {failed}) = {failed}",
        shared("hostling_finished"),
        shared("hostling_outcome"),
    ));
    find.list(ids.iter().copied())
}

/// How a run has ended.
pub(crate) struct StoredEnding {
    pub(crate) outcome: Outcome,
    pub(crate) earlier_state: PredecessorState,
}

/// How each run ended, or `None` for an unknown run. Unfinished runs are left out.
pub(crate) fn of(found: Answer) -> Result<HashMap<i64, Option<StoredEnding>>> {
    let ended = |(id, status, outcome): (i64, Option<Status>, Option<String>)| {
        let ended = outcome.map(|text| {
            let outcome = decode_outcome(Some(text.as_str()).filter(|it| !it.is_empty()));
            let earlier_state = match status {
                Some(_) => PredecessorState::Failed,
                None if outcome.is_success() => PredecessorState::Succeeded,
                None => PredecessorState::Gone,
            };
            StoredEnding {
                outcome,
                earlier_state,
            }
        });
        (id, ended)
    };
    Ok(found.rows()?.into_iter().map(ended).collect())
}
