//! PostgreSQL.
//!
//! Everything is done inside a transaction, and settings are local to it, so a pooler may hand the
//! server's connection to someone else in between.

use std::{fmt, io};

use async_trait::async_trait;
use jiff::Timestamp;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgListener, PgPoolOptions, PgRow};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, PgConnection, PgPool, Postgres, Row as _,
    TypeInfo, ValueRef,
};

use super::link::{Counter, Dialect, Link, Purpose, Site, Source, failure, patiently};
use super::statement::{Batch, Cells, Parameter, Row, Statement, Value};
use crate::scheduler::error::Result;

static DIALECT: Dialect = Dialect {
    has_one_writer: false,
    for_update: "FOR UPDATE",
    first_expired: "ctid = ANY(ARRAY(
        SELECT ctid FROM {table} WHERE expires_at < $1 ORDER BY expires_at LIMIT $2
        FOR UPDATE SKIP LOCKED))",
    heads_of_lanes: "ctid = ANY(ARRAY(
        SELECT head.ctid FROM unnest($2) AS wanted (lane), LATERAL (
            SELECT ctid FROM hostling_run WHERE lane = wanted.lane ORDER BY id LIMIT $3
        ) AS head))",
    notify: "NOTIFY {channel}, '{message}';",
    find_store: "SELECT 1::bigint FROM pg_tables
        WHERE schemaname = current_schema() AND tablename = 'hostling_meta'",
    // The number spells "hostling".
    lock_schema: "SELECT pg_advisory_xact_lock(7525360446231637607)",
    schema_words: [
        ("{int}", "BIGINT"),
        ("{name}", "TEXT COLLATE \"C\""),
        ("{keyed}", ""),
        (
            "{counters}",
            "CREATE SEQUENCE hostling_run_ids; CREATE SEQUENCE hostling_other_ids;",
        ),
    ],
};

const NOW: &str = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// A queue goes from empty to a million rows faster than its statistics do, so the planner is left
/// only the plans that follow an index.
const PLAN_BY_INDEX: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
    SET LOCAL enable_material = off; SET LOCAL plan_cache_mode = force_generic_plan;";

/// What sqlx reads from a URL's query. It logs any other parameter with its value, which could be
/// a misspelt password.
const URL_PARAMETERS: &str = "application_name dbname host hostaddr options password port ssl-ca \
    ssl-cert ssl-key ssl-mode ssl-root-cert sslcert sslkey sslmode sslrootcert \
    statement-cache-capacity user";

pub(crate) enum Server {
    At(Box<PgConnectOptions>),
    Behind(PgPool),
}

impl Server {
    /// The problem never quotes the URL.
    pub(crate) fn parse(url: &str) -> Result<Self, String> {
        let rest = url.split_once("://").map_or("", |(_, rest)| rest);
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.contains(':') && !authority.contains('@') && tail.contains('@') {
            return Err("write / ? # and @ in a name or password as %2F %3F %23 and %40".into());
        }
        let query = tail.split_once('?').map_or("", |(_, query)| query);
        let names = (query.split('&')).map(|pair| pair.split('=').next().unwrap_or_default());
        for (name, place) in names.zip(1..).filter(|(name, _)| !name.is_empty()) {
            if !name.starts_with("options[") && !URL_PARAMETERS.split(' ').any(|it| it == name) {
                return Err(format!("parameter {place} is none of: {URL_PARAMETERS}"));
            }
        }
        let options: PgConnectOptions = url.parse().map_err(|error| format!("{error}"))?;
        Ok(Self::At(Box::new(options.disable_statement_logging())))
    }

    fn options(&self) -> PgConnectOptions {
        match self {
            Self::At(options) => PgConnectOptions::clone(options),
            Self::Behind(pool) => PgConnectOptions::clone(&pool.connect_options()),
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = self.options();
        let database = options.get_database().unwrap_or(options.get_username());
        let (host, port) = (options.get_host(), options.get_port());
        write!(f, "PostgreSQL database {database:?} at {host}:{port}")
    }
}

#[async_trait]
impl Source for Server {
    async fn connect(&self, _: Site<'_>) -> Result<Box<dyn Link>> {
        Ok(Box::new(match self {
            Self::At(options) => patiently(connect(options)).await?,
            Self::Behind(pool) => patiently(pool.acquire()).await?.detach(),
        }))
    }

    async fn listen(&self, channel: &str, heard: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result {
        let pool = PgPoolOptions::new().max_lifetime(None).idle_timeout(None);
        let pool = pool.connect_lazy_with(self.options());
        let mut listener = patiently(PgListener::connect_with(&pool)).await?;
        listener.eager_reconnect(false);
        patiently(listener.listen(channel)).await?;
        while let Some(message) = listener.try_recv().await.map_err(failure)? {
            heard(message.payload());
        }
        Ok(())
    }
}

#[async_trait]
impl Link for PgConnection {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    async fn rows(&mut self, statement: Statement) -> Result<Vec<Row>> {
        let text = statement.text(|number| format!("= ANY(${number})"));
        let query = sqlx::query(AssertSqlSafe(text));
        fetch(self, statement.parameters.into_iter().fold(query, bind)).await
    }

    async fn send_batch(&mut self, batch: Batch) -> Result<Vec<Row>> {
        let text = batch.text(|index| format!("unnest(${})", index + 1), "");
        let query = sqlx::query(AssertSqlSafe(text));
        let columns = batch.columns.into_iter().map(Parameter::List);
        fetch(self, columns.fold(query, bind)).await
    }

    async fn script(&mut self, text: &str) -> Result {
        patiently(self.execute(AssertSqlSafe(text))).await.map(drop)
    }

    async fn configure(&mut self) -> Result {
        let row = patiently(self.fetch_one("SHOW server_encoding")).await?;
        match row.try_get(0).map_err(failure)? {
            "UTF8" | "SQL_ASCII" => Ok(()),
            other => Err(failure(format!(
                "the database's encoding is {other}, which cannot hold all text; it must be UTF8"
            ))),
        }
    }

    async fn begin(&mut self, purpose: Purpose) -> Result<Timestamp> {
        let begin = match purpose {
            Purpose::Report => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;".into(),
            Purpose::Work { stall_limit } => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; {PLAN_BY_INDEX}
                SET LOCAL idle_in_transaction_session_timeout = {millis};
                SET LOCAL tcp_user_timeout = {millis};",
                millis = stall_limit.as_millis(),
            ),
        };
        let script = format!("{begin} SET LOCAL jit = off; {NOW}");
        time(patiently(self.fetch_one(AssertSqlSafe(script))).await?)
    }

    async fn now(&mut self) -> Result<Timestamp> {
        time(patiently(self.fetch_one(NOW)).await?)
    }

    async fn draw_ids(&mut self, counter: Counter, count: usize) -> Result<Vec<i64>> {
        let name = counter.name();
        let text = format!("SELECT ARRAY(SELECT nextval('{name}') FROM generate_series(1, $1))");
        let query = sqlx::query_scalar(AssertSqlSafe(text)).bind(count as i64);
        patiently(query.fetch_one(self)).await
    }

    async fn close(self: Box<Self>) {
        _ = Connection::close(*self).await;
    }
}

/// sqlx does not say what it could not find.
async fn connect(options: &PgConnectOptions) -> sqlx::Result<PgConnection> {
    options.connect().await.map_err(|error| match error {
        sqlx::Error::Io(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let problem = "its socket, `sslrootcert`, `sslcert` or `sslkey` file does not exist";
            io::Error::new(cause.kind(), problem).into()
        }
        other => other,
    })
}

type Query = sqlx::query::Query<'static, Postgres, PgArguments>;

fn bind(query: Query, parameter: Parameter) -> Query {
    match parameter {
        Parameter::One(Cells::Ints(mut cell)) => query.bind(cell.pop().flatten()),
        Parameter::One(Cells::Texts(mut cell)) => query.bind(cell.pop().flatten()),
        Parameter::List(Cells::Ints(cells)) => query.bind(cells),
        Parameter::List(Cells::Texts(cells)) => query.bind(cells),
    }
}

async fn fetch(connection: &mut PgConnection, query: Query) -> Result<Vec<Row>> {
    let query = query.try_map(|row: PgRow| {
        let values = (0..row.len()).map(|index| {
            let value = row.try_get_raw(index)?;
            match value.type_info().name() {
                _ if value.is_null() => Ok(Value::Null),
                "INT8" => row.try_get_unchecked(index).map(Value::Int),
                _ => row.try_get(index).map(Value::Text),
            }
        });
        Ok(Row(values.collect::<sqlx::Result<Vec<_>>>()?.into_iter()))
    });
    patiently(query.fetch_all(connection)).await
}

fn time(row: PgRow) -> Result<Timestamp> {
    Timestamp::from_microsecond(row.try_get(0).map_err(failure)?).map_err(failure)
}
