//! Rows of `hostling_value`.

use crate::scheduler::model::{Result, ValueKey};
use crate::scheduler::store::db::connection::Connection;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Statement, insert, sql};

const STEP: i64 = 0;
const CHECKPOINT: i64 = 1;
const RESULT: i64 = 2;

impl FromRow for ValueKey {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(match row.get()? {
            (CHECKPOINT, _) => Self::Checkpoint,
            (RESULT, _) => Self::Result,
            (_, name) => Self::Step(name),
        })
    }
}

/// Inserts or replaces the values. `values` must not have the same run and key twice.
pub(crate) async fn put(
    connection: &mut dyn Connection,
    values: &[(i64, &ValueKey, &str)],
) -> Result {
    let rows = insert("hostling_value", values)
        .column("run_id", |(run, ..)| *run)
        .column("kind", |(_, value_key, _)| match value_key {
            ValueKey::Step(_) => STEP,
            ValueKey::Checkpoint => CHECKPOINT,
            ValueKey::Result => RESULT,
        })
        .column("name", |(_, value_key, _)| match value_key {
            ValueKey::Step(name) => name,
            _ => "",
        })
        .column("value", |(.., json)| *json);
    let replace = "ON CONFLICT (run_id, kind, name) DO UPDATE SET value = excluded.value";
    connection.send(rows.ending(replace)).await
}

/// Gives each key of the run with its value.
pub(crate) fn of_run(run: i64) -> Statement {
    sql("SELECT kind, name, value FROM hostling_value WHERE run_id = $1").bind(run)
}

/// Gives the run's id and the key of each stored value. The value itself is empty except for a result.
pub(crate) fn list(runs: impl IntoIterator<Item = i64>) -> Statement {
    let list = sql(format!(
        "SELECT run_id, kind, name, CASE WHEN kind = {RESULT} THEN value ELSE '' END
        FROM hostling_value WHERE run_id IN $1 ORDER BY run_id, kind, name"
    ));
    list.list(runs)
}
