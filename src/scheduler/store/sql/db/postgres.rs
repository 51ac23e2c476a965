//! PostgreSQL.
//!
//! Everything is done inside a transaction, and settings are local to it, so a pooler may hand the
//! server's connection to someone else in between.

use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use jiff::Timestamp;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgListener, PgPoolOptions, PgRow};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, FromRow, PgConnection, PgPool, Postgres,
    Row as _, TypeInfo, ValueRef,
};

use super::link::{
    Began, Counter, Dialect, Link, PATIENCE, Purpose, Site, Source, TxId, answer_of,
    connect_beside, failure, patiently,
};
use super::postgres_url::{self, Target};
use super::row::{Row, Value};
use super::sequences;
use super::statement::{Batch, Cells, Parameter, Statement};
use crate::scheduler::model::Result;

static DIALECT: Dialect = Dialect {
    has_one_writer: false,
    for_update: "FOR UPDATE",
    first_rows: "ctid = ANY(ARRAY(
        SELECT ctid FROM {table} WHERE {condition} ORDER BY {order} LIMIT $1
        FOR UPDATE SKIP LOCKED))",
    heads_of_queues: "ctid = ANY(ARRAY(SELECT place FROM (
        SELECT place, size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS total
        FROM EACH $1 AS wanted, LATERAL (SELECT ctid AS place, size {head}) AS head
        ) AS heads WHERE size IS NULL OR total <= $2))",
    notify: "NOTIFY {channel}, '{message}';",
    // Anywhere on the search path, as every other statement finds them. Its first schema changes
    // when someone creates one that is named after the user.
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
        (
            "{counters}",
            "CREATE SEQUENCE hostling_run_ids;\nCREATE SEQUENCE hostling_other_ids;",
        ),
    ],
};

const NOW: &str = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// Columns to follow `NOW`: the transaction's id, and whether the server is a standby or has been
/// fenced off.
const ABOUT_TRANSACTION: &str =
    "(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint,
    pg_backend_pid()::bigint, (extract(epoch FROM now()) * 1000000)::bigint,
    pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean";

const BUSY_TRANSACTIONS: &str = "
    SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint,
        pid::bigint, (extract(epoch FROM xact_start) * 1000000)::bigint FROM pg_stat_activity
    WHERE state = 'active' AND xact_start IS NOT NULL AND wait_event_type IS DISTINCT FROM 'Client'";

/// A column that makes the commit durable whatever the database's own setting, unless that is
/// stricter still. A claim that a crash undid would have its run executed again.
const COMMIT_DURABLY: &str = "CASE WHEN current_setting('synchronous_commit') <> 'remote_apply'
    THEN set_config('synchronous_commit', 'on', true) END";

/// Under `PATIENCE`, so that the error names the cause. It also ends the waits of a process that
/// has exited.
const LOCK_TIMEOUT: Duration = Duration::from_secs(25);

const NO_ACTIVE_TRANSACTION: &str = "25P01";

/// A queue goes from empty to a million rows faster than its statistics do, so the planner is left
/// only the plans that follow an index.
const PLAN_BY_INDEX: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
    SET LOCAL enable_material = off; SET LOCAL plan_cache_mode = force_generic_plan;";

pub(crate) enum Server {
    At { url: String, name: String },
    Behind(PgPool),
}

impl Server {
    /// The problem never quotes the URL.
    pub(crate) fn parse(url: &str) -> Result<Self, String> {
        let name = name(&postgres_url::read(url)?.options);
        let url = url.into();
        Ok(Self::At { url, name })
    }

    /// Made anew for each connection, since passwords and certificates are rotated.
    fn target(&self) -> Result<Target> {
        match self {
            Self::At { url, .. } => postgres_url::read(url).map_err(failure),
            Self::Behind(pool) => {
                let options = PgConnectOptions::clone(&pool.connect_options());
                let mode = options.get_ssl_mode();
                Ok(Target {
                    // Setting the mode has sqlx forget the certificates that it has read.
                    options: options.ssl_mode(mode),
                    timeout: None,
                })
            }
        }
    }
}

fn name(options: &PgConnectOptions) -> String {
    let database = options.get_database().unwrap_or(options.get_username());
    let (host, port) = (options.get_host(), options.get_port());
    format!("PostgreSQL database {database:?} at {host}:{port}")
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At { name, .. } => f.write_str(name),
            Self::Behind(pool) => f.write_str(&name(&pool.connect_options())),
        }
    }
}

#[async_trait]
impl Source for Server {
    async fn connect(&self, _: Site<'_>) -> Result<Box<dyn Link>> {
        let target = self.target()?;
        Ok(Box::new(match self {
            Self::At { .. } => connect(target).await?,
            Self::Behind(pool) => connect_beside(pool, target.options).await?,
        }))
    }

    async fn listen(&self, channel: &str, heard: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result {
        let Target { options, timeout } = self.target()?;
        let pool = PgPoolOptions::new().max_lifetime(None).idle_timeout(None);
        let pool = pool.acquire_timeout(timeout.map_or(PATIENCE, |it| it.min(PATIENCE)));
        let pool = pool.connect_lazy_with(options);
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
        let text = statement.text("= ANY($)", "(SELECT unnest($) AS value)");
        fetch(self, text, statement).await
    }

    async fn send_batch(&mut self, batch: Batch) -> Result<Vec<Row>> {
        let first = batch.clauses.parameters.len() + 1;
        // A join would be planned by statistics that a queue outruns, and could turn quadratic.
        let by_id = |index| format!("(${})[width_bucket(id, ${first})]", first + index);
        let text = match batch.is_update {
            true => batch.text(by_id, &format!("WHERE id = ANY(${first})")),
            false => batch.text(|index| format!("unnest(${})", first + index), ""),
        };
        let mut statement = batch.clauses;
        (statement.parameters).extend(batch.columns.into_iter().map(Parameter::List));
        fetch(self, text, statement).await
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

    async fn begin(&mut self, purpose: Purpose) -> Result<Began> {
        let (begin, stall_limit) = match purpose {
            Purpose::Report => ("REPEATABLE READ READ ONLY;".into(), PATIENCE),
            Purpose::Work { stall_limit } => {
                (format!("READ COMMITTED; {PLAN_BY_INDEX}"), stall_limit)
            }
        };
        let (stall_limit, lock_timeout) = (stall_limit.as_millis(), LOCK_TIMEOUT.as_millis());
        let script = format!(
            "BEGIN ISOLATION LEVEL {begin}
            SET LOCAL idle_in_transaction_session_timeout = {stall_limit};
            SET LOCAL tcp_user_timeout = {stall_limit};
            SET LOCAL lock_timeout = {lock_timeout}; SET LOCAL jit = off;
            {NOW}, {ABOUT_TRANSACTION}, {COMMIT_DURABLY}"
        );
        let row = patiently(self.fetch_one(AssertSqlSafe(script))).await?;
        let (now, server, process, began_at, is_read_only) =
            FromRow::from_row(&row).map_err(failure)?;
        if is_read_only {
            return Err(failure(
                "the server is read-only; the store needs the primary",
            ));
        }
        Ok(Began {
            now: Timestamp::from_microsecond(now).map_err(failure)?,
            id: Some(TxId {
                server,
                process,
                began_at,
            }),
        })
    }

    async fn has_transaction(&mut self) -> Result<bool> {
        // sqlx knows only of those that it began.
        if self.is_in_transaction() {
            return Ok(true);
        }
        match self.script("SAVEPOINT hostling; RELEASE hostling").await {
            Err(error) if error.sqlstate() == Some(NO_ACTIVE_TRANSACTION) => Ok(false),
            other => other.map(|()| true),
        }
    }

    async fn busy_transactions(&mut self) -> Result<Vec<TxId>> {
        let rows = patiently(self.fetch_all(BUSY_TRANSACTIONS)).await?;
        let id = |row| {
            let (server, process, began_at) = FromRow::from_row(row).map_err(failure)?;
            Ok(TxId {
                server,
                process,
                began_at,
            })
        };
        rows.iter().map(id).collect()
    }

    async fn catch_up_counters(&mut self) -> Result {
        sequences::catch_up(self).await
    }

    async fn now(&mut self) -> Result<Timestamp> {
        let row = patiently(self.fetch_one(NOW)).await?;
        Timestamp::from_microsecond(row.try_get(0).map_err(failure)?).map_err(failure)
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

async fn connect(Target { options, timeout }: Target) -> Result<PgConnection> {
    let connect = patiently(async { options.connect().await.map_err(name_missing_file) });
    match timeout {
        Some(limit) => (tokio::time::timeout(limit, connect).await)
            .map_err(|_| failure(format!("no answer within `connect_timeout`, {limit:?}")))?,
        None => connect.await,
    }
}

/// sqlx does not say what it could not find.
fn name_missing_file(error: sqlx::Error) -> sqlx::Error {
    match error {
        sqlx::Error::Io(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let problem = "its socket, `sslrootcert`, `sslcert` or `sslkey` file does not exist";
            io::Error::new(cause.kind(), problem).into()
        }
        other => other,
    }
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

async fn fetch(
    connection: &mut PgConnection,
    text: String,
    statement: Statement,
) -> Result<Vec<Row>> {
    let query = (statement.parameters.into_iter()).fold(sqlx::query(AssertSqlSafe(text)), bind);
    let query = query.try_map(|row: PgRow| {
        let values = (0..row.len()).map(|index| {
            let value = row.try_get_raw(index)?;
            match value.type_info().name() {
                _ if value.is_null() => Ok(Value::Null),
                "INT8" => row.try_get_unchecked(index).map(Value::Int),
                _ => row.try_get(index).map(Value::Text),
            }
        });
        values.collect::<sqlx::Result<_>>().map(Row::new)
    });
    answer_of(query.fetch_all(connection), statement.may_take_long).await
}
