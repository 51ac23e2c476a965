//! PostgreSQL's dialect, and running one statement at a time on any connection, including a user's.

use async_trait::async_trait;
use jiff::Timestamp;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{
    AssertSqlSafe, Column, Connection as _, Decode, Executor, PgConnection, Postgres, Row as _,
    ValueRef,
};

use crate::scheduler::model::Result;
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::connection::{Connection, Counter};
use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::error::{answer_of, as_expected, with_timeout};
use crate::scheduler::store::db::row::{Row, Value};
use crate::scheduler::store::db::statement::{Batch, Cells, Parameter, Statement, sql};

pub(crate) static DIALECT: SqlDialect = SqlDialect {
    has_one_writer: false,
    for_update: "FOR UPDATE",
    first_rows: "ctid = ANY(ARRAY(
        SELECT ctid FROM {table} WHERE {condition} ORDER BY {order} LIMIT $1
        FOR UPDATE SKIP LOCKED))",
    // A running total is slow, so it is taken only if the runs do not all fit. A sum of `bigint`s would be
    // a `numeric`, which is slow too.
    heads_of_queues: "ctid = ANY((SELECT CASE WHEN bytes > $1 THEN ARRAY(SELECT row_id FROM (
                SELECT row_id, size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS total
                FROM unnest(row_ids, sizes) AS head (row_id, size)
            ) AS heads WHERE size IS NULL OR total <= $1) ELSE row_ids END
        FROM (SELECT array_agg(row_id) AS row_ids, array_agg(size) AS sizes, sum(size) AS bytes FROM {wanted},
            LATERAL (SELECT ctid AS row_id, size::int {head} LIMIT greatest(0, least(runs, room))) AS head
        ) AS heads)::tid[])",
    rows_for_each: "ctid = ANY(ARRAY(
        SELECT unnest(ARRAY(SELECT ctid FROM {table} WHERE {condition})) FROM {source} AS wanted))",
    runs_for_each: "{outer}, LATERAL (SELECT id, state, rank, size {inner}) AS head",
    // With `=`, the primary key would give the order too, and could be read from end to end.
    ids_below: "{column} >= {value} AND ({column}, id) < ({value}, {before})",
    in_query: "= ANY(ARRAY({query}))",
    least: "least",
    json_array: "json_build_array",
    matches: "~",
    pattern,
    skip_locked: "FOR UPDATE SKIP LOCKED",
    set_lock_wait: Some("SELECT set_config('lock_timeout', $1, true)"),
    for_key_share: "FOR KEY SHARE",
    transaction_id: "txid_current()",
    next_transaction: "txid_snapshot_xmax(txid_current_snapshot())",
    open_transactions: "to_json(ARRAY(SELECT txid_snapshot_xip(txid_current_snapshot())))::text",
    notify: Some("SELECT pg_notify($1, $2)::text"),
    spell,
    // Searches the whole search path, as every other statement does. The path's first schema changes
    // when someone creates a schema that is named after the user.
    find_store: "SELECT 1::bigint FROM pg_tables
        WHERE schemaname = ANY(current_schemas(false)) AND tablename = 'hostling_meta'",
    // The number spells "hostling".
    lock_schema: "SELECT pg_advisory_xact_lock(7525360446231637607);
        SELECT set_config('search_path', quote_ident(schemaname), true) FROM (
            SELECT schemaname FROM pg_tables
            WHERE schemaname = ANY(current_schemas(false)) AND tablename = 'hostling_meta'
            ORDER BY array_position(current_schemas(false), schemaname) LIMIT 1) AS store",
    lock_nodes: "LOCK TABLE hostling_node",
    schema_words: [
        ("{int}", "BIGINT"),
        ("{name}", "TEXT COLLATE \"C\""),
        ("{keyed}", ""),
        ("{numbered}", ""),
        // A claim adds a second entry for each run, which would otherwise split every page.
        ("{with_room}", "WITH (fillfactor = 48)"),
        ("{uncompressed}", "WITH (toast_tuple_target = 8160)"),
        // These tables have no primary key, so PostgreSQL would refuse deletes once they are published.
        (
            "{replica_identities}",
            "ALTER TABLE hostling_turn REPLICA IDENTITY FULL;
            ALTER TABLE hostling_change_log REPLICA IDENTITY FULL;",
        ),
        (
            "{counters}",
            "CREATE SEQUENCE hostling_run_ids;\nCREATE SEQUENCE hostling_other_ids;",
        ),
    ],
};

pub(crate) const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// A `SELECT` column that turns `synchronous_commit` on for the transaction, unless the database's own
/// setting is stricter. If a crash undid a claim, its run would be executed again.
pub(crate) const COMMIT_DURABLY: &str =
    "CASE WHEN current_setting('synchronous_commit') <> 'remote_apply'
    THEN set_config('synchronous_commit', 'on', true) END";

const LARGE_BATCH: usize = 1_000;
const NO_ACTIVE_TRANSACTION: &str = "25P01";

#[async_trait]
impl Connection for PgConnection {
    fn dialect(&self) -> &'static SqlDialect {
        &DIALECT
    }

    async fn rows(&mut self, statement: Statement) -> Result<Vec<Row>> {
        let query = sqlx::query(AssertSqlSafe(text_of(&statement)));
        let query = statement.parameters.into_iter().fold(query, bind);
        let rows = query.try_map(read_row).fetch_all(self);
        as_expected(
            answer_of(rows, statement.may_take_long).await?,
            statement.expected_rows,
        )
    }

    async fn script(&mut self, text: &str) -> Result {
        with_timeout(self.execute(AssertSqlSafe(text)))
            .await
            .map(drop)
    }

    async fn has_transaction(&mut self) -> Result<bool> {
        // sqlx knows only of transactions that it began.
        if self.is_in_transaction() {
            return Ok(true);
        }
        match self.script("SAVEPOINT hostling; RELEASE hostling").await {
            Err(error) if error.sqlstate() == Some(NO_ACTIVE_TRANSACTION) => Ok(false),
            other => other.map(|()| true),
        }
    }

    async fn now(&mut self) -> Result<Timestamp> {
        Answer::of(self.rows(sql(format!("SELECT {NOW}"))).await?).row()
    }

    async fn draw_ids(&mut self, counter: Counter, count: usize) -> Result<Vec<i64>> {
        let name = counter.name();
        let rows = "(SELECT generate_series(1, $1)) AS unstored";
        let text = format!("SELECT ARRAY(SELECT nextval('{name}') FROM {rows})");
        let query = sqlx::query_scalar(AssertSqlSafe(text)).bind(count as i64);
        with_timeout(query.fetch_one(self)).await
    }
}

pub(super) fn text_of(statement: &Statement) -> String {
    statement.text("= ANY($)", "(SELECT unnest($) AS value)")
}

fn pattern(text: &[Vec<char>]) -> String {
    let one_of = |cases: &Vec<char>| match cases[..] {
        [special] if special.is_ascii_punctuation() => format!("\\{special}"),
        _ => {
            let cases = Vec::from_iter(cases.iter().map(char::to_string));
            format!("(?:{})", cases.join("|"))
        }
    };
    text.iter().map(one_of).collect()
}

fn spell(mut batch: Batch) -> Statement {
    let first = batch.clauses.parameters.len() + 1;
    // In a large batch, an integer column that is the same in every row is sent as one value.
    let mut is_shared = vec![false; batch.columns.len()];
    for (cells, is_shared) in batch.columns.iter_mut().zip(&mut is_shared).skip(1) {
        if let Cells::Ints(cells) = cells
            && cells.len() >= LARGE_BATCH
            && cells.iter().all(|cell| *cell == cells[0])
        {
            cells.truncate(1);
            *is_shared = true;
        }
    }
    let value = |index: usize| match first + index {
        number if is_shared[index] => format!("${number}"),
        // A join would be planned from a queue's stale statistics, and could turn quadratic.
        number if batch.is_update() => format!("(${number})[width_bucket(id, ${first})]"),
        // The subquery hides each list's length, or the statement would be planned anew every time.
        number => format!("unnest((SELECT ${number}))"),
    };
    let text = match batch.is_update() {
        true => batch.text(value, &format!("WHERE id = ANY(${first})")),
        false => batch.text(value, ""),
    };
    let mut statement = batch.clauses.with_text(text);
    let parameter = |(cells, is_shared)| match is_shared {
        true => Parameter::One(cells),
        false => Parameter::List(cells),
    };
    (statement.parameters).extend(batch.columns.into_iter().zip(is_shared).map(parameter));
    statement
}

type SqlxQuery = sqlx::query::Query<'static, Postgres, PgArguments>;

fn bind(query: SqlxQuery, parameter: Parameter) -> SqlxQuery {
    match parameter {
        Parameter::One(Cells::Ints(mut cell)) => query.bind(cell.pop().flatten()),
        Parameter::One(Cells::Texts(mut cell)) => query.bind(cell.pop().flatten()),
        Parameter::List(Cells::Ints(cells)) => query.bind(cells),
        Parameter::List(Cells::Texts(cells)) => query.bind(cells),
    }
}

pub(super) fn read_row(row: PgRow) -> sqlx::Result<Row> {
    const INT8: Option<Oid> = Some(Oid(20));
    let mut values = Vec::with_capacity(row.len());
    for (index, column) in row.columns().iter().enumerate() {
        values.push(match row.try_get_raw(index)? {
            value if value.is_null() => Value::Null,
            value if column.type_info().oid() == INT8 => {
                Value::Int(Decode::<Postgres>::decode(value).map_err(sqlx::Error::Decode)?)
            }
            _ => Value::Text(row.try_get(index)?),
        });
    }
    Ok(Row::new(values))
}
