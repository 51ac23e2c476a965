//! Rows of `hostling_dependency`.
//!
//! To *judge* a dependency is to decide whether it is pending, held, met or broken. A row is marked to
//! be judged when it is inserted, and again in the transaction that ends the earlier run. Judging reads
//! the earlier run's state under its job's lock, so it does not matter which of those transactions
//! commits first, and judging twice changes nothing. Ending a run locks no other job.
//!
//! The mark is a time, which also goes in the change log. A node scans the marked rows from that time on.

use std::fmt;

use jiff::Timestamp;

use super::span::Span;
use crate::scheduler::model::{Need, Result, RunId};
use crate::scheduler::rules::after::{Dependency, Predecessor};
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::change_log::LogEntries;
use crate::scheduler::store::db::connection::Connection;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{insert, sql};

const NEEDS: [Need; 2] = [Need::Success, Need::AnyEnding];

/// The column `state`. It displays as its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Judgement {
    Due,
    Pending,
    Held,
    /// Met or broken. If broken, the later run is cancelled in the same transaction.
    Met,
}

impl From<Dependency> for Judgement {
    fn from(dependency: Dependency) -> Self {
        match dependency {
            Dependency::Pending => Self::Pending,
            Dependency::Held => Self::Held,
            Dependency::Met | Dependency::Broken => Self::Met,
        }
    }
}

impl fmt::Display for Judgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (*self as i64).fmt(f)
    }
}

pub(crate) const UNMET: &str = "state < 3";

impl FromRow for Need {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.coded("a need", |code| {
            NEEDS.into_iter().find(|&it| it as i64 == code)
        })
    }
}

impl FromRow for Predecessor {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (id, need, gives_result) = row.get()?;
        Ok(Self {
            id: RunId::stored(id),
            need,
            gives_result,
        })
    }
}

pub(crate) struct DependencyRow {
    pub(crate) earlier: Predecessor,
    pub(crate) later: i64,
    pub(crate) judgement: Judgement,
}

/// Queues the statements that insert the rows, or change their judgements.
pub(crate) async fn put(
    connection: &mut dyn Connection,
    all: &[DependencyRow],
    now: Timestamp,
) -> Result {
    for rows in all.chunks(20_000) {
        let rows = insert("hostling_dependency", rows)
            .column("earlier", |row| row.earlier.id.number())
            .column("later", |row| row.later)
            .column("need", |row| row.earlier.need as i64)
            .column("gives_result", |row| row.earlier.gives_result)
            .column("state", |row| row.judgement as i64)
            .column("marked_at", |row| {
                (row.judgement == Judgement::Due).then_some(now)
            })
            .ending(
                "ON CONFLICT (earlier, later) DO UPDATE SET
                    state = excluded.state, marked_at = excluded.marked_at",
            );
        connection.queue_batch(rows).await?;
    }
    Ok(())
}

/// Marks the unmet dependencies on `runs`, which have ended or been retried. Gives a row for each mark.
pub(super) async fn mark(tx: &mut Tx, runs: &[Span]) -> Result<Answer> {
    let (due, met) = (Judgement::Due, Judgement::Met);
    let unmet = format!("{} AND state <> {met}", Span::covers("earlier"));
    let rows =
        (tx.dialect()).rows_for_each("{rows}", ("hostling_dependency", "earlier, later"), &unmet);
    let mark = sql(format!(
        "UPDATE hostling_dependency SET state = {due}, marked_at = $1, has_ended = 1 WHERE {rows}
        RETURNING marked_at"
    ));
    let mark = Span::rows(runs).within(mark.bind(tx.now));
    tx.queue_batch(mark).await
}

/// If [`mark`] marked any dependency, adds the time of the mark to the log.
pub(super) fn announce(log: &mut LogEntries, marked: Answer) -> Result {
    (marked.rows()?.first()).inspect(|&&time| log.follow_up(time));
    Ok(())
}

/// Deletes the runs' met dependencies, so that their predecessors need no longer be kept. Unmet rows are
/// deleted when next judged, since a transaction that is ending the earlier run may have them locked.
pub(super) async fn release(connection: &mut dyn Connection, runs: Vec<i64>) -> Result {
    if !runs.is_empty() {
        let met = Judgement::Met;
        let delete = format!("DELETE FROM hostling_dependency WHERE state = {met} AND later IN $1");
        connection.queue(sql(delete).list(runs)).await?;
    }
    Ok(())
}

/// A condition: no run in `hostling_run` depends on a run with an id from `first` to `last`.
pub(crate) fn none_on(first: &str, last: &str) -> String {
    format!(
        "(SELECT earlier FROM hostling_dependency WHERE earlier BETWEEN {first} AND {last}
            AND (SELECT 1 FROM hostling_run AS dependent WHERE dependent.id = later) = 1 LIMIT 1) IS NULL"
    )
}
