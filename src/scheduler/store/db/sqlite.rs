//! SQLite. Lists and batches of rows reach it as JSON.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use sqlx::sqlite::{SqliteArguments, SqliteConnectOptions, SqliteRow};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, Executor, Row as _, Sqlite, SqliteConnection,
    SqlitePool, TypeInfo, ValueRef,
};
use tokio::time::Instant;

use super::connection::{
    Began, Connection, Connector, Counter, OwnConnection, Purpose, SchemaLocation, connect_beside,
};
use super::dialect::SqlDialect;
use super::error::{SILENCE_TIMEOUT, answer_of, as_expected, failure, with_timeout};
use super::row::{Row, Value};
use super::statement::{Batch, Cells, Parameter, Statement, Use, sql};
use crate::scheduler::model::Result;

/// SQL for the next transaction id. Ids never repeat, since pruning always leaves the log's last row.
const NEXT_TRANSACTION: &str = "(SELECT coalesce(max(tx), 0) + 1 FROM hostling_change_log)";

static DIALECT: SqlDialect = SqlDialect {
    has_one_writer: true,
    for_update: "",
    first_rows: "({key}) IN (
        SELECT {key} FROM {table} WHERE {condition} ORDER BY {order} LIMIT $1)",
    heads_of_queues: "id IN (SELECT row_id FROM (
        SELECT row_id, size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS total FROM (
            SELECT head.id AS row_id, size, min(runs, coalesce(room, runs)) AS most,
                row_number() OVER (PARTITION BY wanted.job, wanted.first ORDER BY head.id) AS number
            FROM {wanted} CROSS JOIN hostling_run AS head
            WHERE head.id IN (SELECT id {head} LIMIT {most})
        ) WHERE number <= most) WHERE size IS NULL OR total <= $1)",
    rows_for_each: "({key}) IN (
        SELECT {key} FROM {source} AS wanted CROSS JOIN {table} WHERE {condition})",
    runs_for_each: "{outer} CROSS JOIN hostling_run AS head ON head.id IN (SELECT id {inner})",
    ids_below: "{column} = {value} AND id < {before}",
    in_query: "IN ({query})",
    least: "min",
    json_array: "json_array",
    matches: "GLOB",
    pattern,
    skip_locked: "",
    set_lock_wait: None,
    for_key_share: "",
    transaction_id: NEXT_TRANSACTION,
    next_transaction: NEXT_TRANSACTION,
    open_transactions: "'[]'",
    notify: None,
    spell,
    find_store: "SELECT 1 FROM sqlite_schema WHERE name = 'hostling_meta'",
    lock_schema: "",
    lock_nodes: "",
    schema_words: [
        ("{int}", "INTEGER"),
        ("{name}", "TEXT"),
        ("{keyed}", "STRICT, WITHOUT ROWID"),
        ("{numbered}", "STRICT"),
        ("{with_room}", ""),
        ("{replica_identities}", ""),
        ("{uncompressed}", "STRICT"),
        (
            "{counters}",
            "INSERT INTO hostling_meta VALUES ('hostling_run_ids', 0), ('hostling_other_ids', 0);",
        ),
    ],
};

/// SQLite's own wait for a lock backs off to 100 ms, and so would seldom find the gaps between
/// another process's transactions. It is kept short, and the statement is tried again.
const PRAGMAS: &str = "PRAGMA busy_timeout = 5; PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY";

pub(crate) enum File {
    At(Box<SqliteConnectOptions>),
    Behind(SqlitePool),
}

impl File {
    pub(crate) fn parse(url: &str) -> Result<Self, String> {
        let options: SqliteConnectOptions = url.parse().map_err(|error| format!("{error}"))?;
        let is_file = !url.contains(":memory:") && !url.contains("mode=memory");
        if !is_file || options.get_filename().as_os_str().is_empty() {
            return Err("it names no file; for a store in memory, write `memory`".into());
        }
        let options = options.disable_statement_logging().row_buffer_size(1024);
        Ok(Self::At(Box::new(options)))
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = match self {
            Self::At(options) => options.get_filename().to_owned(),
            Self::Behind(pool) => pool.connect_options().get_filename().to_owned(),
        };
        write!(f, "SQLite file {path:?}")
    }
}

#[async_trait]
impl Connector for File {
    fn dialect(&self) -> &'static SqlDialect {
        &DIALECT
    }

    async fn connect(&self, site: SchemaLocation<'_>) -> Result<Box<dyn OwnConnection>> {
        let options = match self {
            Self::At(options) => SqliteConnectOptions::clone(options),
            Self::Behind(pool) => {
                let options = SqliteConnectOptions::clone(&pool.connect_options());
                return Ok(Box::new(connect_beside(pool, options).await?));
            }
        };
        let path = site.folder.join(options.get_filename());
        let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
        if !site.may_create && !path.exists() {
            return Err(failure(format!("{path:?} does not exist")));
        } else if let Some(folder) = folder.filter(|folder| !folder.exists()) {
            return Err(failure(format!("the folder {folder:?} does not exist")));
        } else if !path.exists() {
            create_private(&path).map_err(failure)?;
        }
        let options = options.filename(path).create_if_missing(false);
        Ok(Box::new(with_timeout(options.connect()).await?))
    }

    async fn listen(&self, _: &str, _: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result {
        std::future::pending().await
    }
}

#[async_trait]
impl Connection for SqliteConnection {
    fn dialect(&self) -> &'static SqlDialect {
        &DIALECT
    }

    async fn rows(&mut self, statement: Statement) -> Result<Vec<Row>> {
        let text = statement.text("IN (SELECT value FROM json_each($))", "json_each($)");
        as_expected(
            fetch(self, &text, &statement).await?,
            statement.expected_rows,
        )
    }

    async fn script(&mut self, text: &str) -> Result {
        fetch(self, text, &sql("")).await.map(drop)
    }

    async fn has_transaction(&mut self) -> Result<bool> {
        // sqlx knows only of transactions that it began. `BEGIN` fails if one is already open.
        if self.is_in_transaction() || self.script("BEGIN").await.is_err() {
            return Ok(true);
        }
        self.script("ROLLBACK").await.map(|()| false)
    }

    async fn now(&mut self) -> Result<Timestamp> {
        Timestamp::from_microsecond(Timestamp::now().as_microsecond()).map_err(failure)
    }

    async fn draw_ids(&mut self, counter: Counter, count: usize) -> Result<Vec<i64>> {
        let take =
            sql("UPDATE hostling_meta SET value = value + $2 WHERE name = $1 RETURNING value");
        let connection: &mut dyn Connection = self;
        let last: Option<i64> = connection
            .one(take.bind(counter.name()).bind(count))
            .await?;
        let last = last.ok_or_else(|| failure("a counter is missing"))?;
        Ok((last + 1 - count as i64..=last).collect())
    }
}

#[async_trait]
impl OwnConnection for SqliteConnection {
    async fn configure(&mut self) -> Result {
        self.script(PRAGMAS).await
    }

    async fn begin(&mut self, purpose: Purpose) -> Result<Began> {
        if let Purpose::Report = purpose {
            self.script("BEGIN").await?;
        }
        let now = self.now().await?;
        Ok(Began { now, id: None })
    }

    async fn close(self: Box<Self>) {
        _ = sqlx::Connection::close(*self).await;
    }
}

fn pattern(text: &[Vec<char>]) -> String {
    let one_of = |cases: &Vec<char>| match cases[..] {
        [plain] if !matches!(plain, '*' | '?' | '[') => plain.to_string(),
        _ => format!("[{}]", String::from_iter(cases)),
    };
    format!("*{}*", String::from_iter(text.iter().map(one_of)))
}

fn spell(batch: Batch) -> Statement {
    let rows = format!("FROM jsonb_each(${})", batch.clauses.parameters.len() + 1);
    let source = match batch.used_for {
        Use::Update(table) => format!("{rows} WHERE {table}.id = value ->> 0"),
        // Without a `WHERE`, an `ON CONFLICT` would be read as a join's `ON`.
        Use::Insert(_) => format!("{rows} WHERE true"),
        // `LIMIT` makes SQLite evaluate the subquery once, not flatten it into the outer statement.
        Use::Subquery => format!("{rows} LIMIT -1"),
    };
    let text = batch.text(|index| format!("value ->> {index}"), &source);
    let cell = |column: &Cells, row: usize| match column {
        Cells::Ints(cells) => serde_json::json!(cells[row]),
        Cells::Texts(cells) => serde_json::json!(cells[row]),
    };
    let rows = (0..batch.len()).map(|row| batch.columns.iter().map(move |it| cell(it, row)));
    let json = serde_json::Value::from_iter(rows.map(serde_json::Value::from_iter));
    batch.clauses.with_text(text).bind(json.to_string())
}

/// Only the owner may read the file, since jobs' data and output may hold secrets. SQLite gives its side
/// files the same mode.
fn create_private(path: &Path) -> std::io::Result<()> {
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.append(true).create(true).open(path).map(drop)
}

type SqlxQuery = sqlx::query::Query<'static, Sqlite, SqliteArguments>;

fn bind(query: SqlxQuery, parameter: &Parameter) -> SqlxQuery {
    match parameter {
        Parameter::One(Cells::Ints(cell)) => query.bind(cell[0]),
        Parameter::One(Cells::Texts(cell)) => query.bind(cell[0].as_deref()),
        Parameter::List(cells) => query.bind(serde_json::to_string(cells).ok()),
    }
}

async fn fetch(
    connection: &mut SqliteConnection,
    text: &str,
    statement: &Statement,
) -> Result<Vec<Row>> {
    let query = || (statement.parameters.iter()).fold(sqlx::query(AssertSqlSafe(text)), bind);
    let give_up = Instant::now() + SILENCE_TIMEOUT / 2;
    let fetch = async move {
        loop {
            match connection.fetch_all(query()).await {
                Err(error) if is_busy(&error) && Instant::now() < give_up => {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                result => return result?.iter().map(read).collect(),
            }
        }
    };
    answer_of(fetch, statement.may_take_long).await
}

/// `SQLITE_BUSY` and `SQLITE_BUSY_RECOVERY`, which are worth retrying.
fn is_busy(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    matches!(code.as_deref(), Some("5" | "261"))
}

fn read(row: &SqliteRow) -> sqlx::Result<Row> {
    let values = (0..row.len()).map(|index| {
        let value = row.try_get_raw(index)?;
        match value.type_info().name() {
            _ if value.is_null() => Ok(Value::Null),
            "INTEGER" => row.try_get_unchecked(index).map(Value::Int),
            _ => {
                let bytes: &[u8] = row.try_get_unchecked(index)?;
                Ok(Value::Text(String::from_utf8_lossy(bytes).into()))
            }
        }
    });
    values.collect::<sqlx::Result<_>>().map(Row::new)
}
