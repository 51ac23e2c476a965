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

/// Three days, after the day in which a duplicate request may still be given the run.
const LIFETIME: Duration = Duration::from_hours(4 * 24);

/// A tick that has succeeded is only for those who await it. Each may take a row.
const TICK_LIFETIME: Duration = Duration::from_hours(1);

/// Runs that ended alike, and are no longer kept.
pub(crate) struct Gone {
    pub(crate) span: Span,
    /// As it is stored.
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

/// A statement for [`delete`].
pub(crate) fn deletion(condition: &str) -> Statement {
    let (failed, cancelled) = (Status::Failed as i64, encode(&Outcome::Cancelled));
    sql(format!(
        "DELETE FROM hostling_run WHERE {condition}
        RETURNING id, id, CASE WHEN state = {failed} THEN outcome ELSE '{cancelled}' END, follows,
            CASE WHEN state <> {failed} THEN job_id END"
    ))
}

/// Deletes runs with all that belongs to them, and counts them. One that had not finished counts as
/// cancelled.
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

/// As [`remember`], and takes in the rows of the successes on either side. Runs end out of order,
/// so the table would otherwise grow by a row for every few.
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

/// Queues the statements that delete what the runs have in other tables, and keep their outcomes.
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

/// A statement for [`of`].
pub(crate) fn find(ids: &[i64]) -> Statement {
    let failed = Status::Failed as i64;
    let shared = |table| {
        format!(
            "(SELECT CASE WHEN first_id <= run.id THEN coalesce(outcome, '') END FROM {table}
            WHERE last_id >= run.id ORDER BY last_id LIMIT 1)"
        )
    };
    // One statement, so that a run which moves meanwhile is seen in one of its places.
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

/// Those of the runs that are not unfinished: `None` for one that is unknown.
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
