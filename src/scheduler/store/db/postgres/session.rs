//! A connection that the store owns: its transactions, and the statements that are queued to be sent.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use sqlx::{Connection as _, Executor, PgConnection, Row as _};
use tokio::time::Instant;

use super::connection::{COMMIT_DURABLY, NOW};
use super::script::Script;
use super::sequences;
use crate::clock::wall::later;
use crate::scheduler::model::Result;
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::connection::{
    Began, Connection, Counter, LOCK_TIMEOUT, OwnConnection, Purpose, TxId,
};
use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::error::{SILENCE_TIMEOUT, failure, with_timeout};
use crate::scheduler::store::db::row::Row;
use crate::scheduler::store::db::statement::{Cells, Statement, sql};

/// For this long after a check, a connection is taken to be alive and on the primary.
const CHECK_LIFETIME: Duration = Duration::from_secs(2);

const SERVER: &str = "(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint";

/// SQL that gives 1 on a standby, or on a server that has been made read-only.
const IS_READ_ONLY: &str = "(pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean)::int::bigint";

/// A queue can grow from empty to a million rows before its statistics are updated, so the planner is
/// restricted to index scans.
const PLAN_BY_INDEX: &str = "set_config('enable_seqscan', 'off', true),
    set_config('enable_bitmapscan', 'off', true), set_config('enable_hashjoin', 'off', true),
    set_config('enable_mergejoin', 'off', true), set_config('enable_material', 'off', true),
    set_config('plan_cache_mode', 'force_generic_plan', true)";

pub(super) struct Session {
    connection: PgConnection,
    queued: Script,
    /// Whether a transaction has begun, or its `BEGIN` has been queued.
    is_open: bool,
    /// The answer to the check that is among the queued statements.
    check: Option<Answer>,
    /// What the last check found, and when it was sent. `None` after any failure.
    last_check: Option<(Began, Instant)>,
}

impl Session {
    pub(super) fn new(connection: PgConnection) -> Self {
        Self {
            connection,
            queued: Script::default(),
            is_open: false,
            check: None,
            last_check: None,
        }
    }

    /// Queues the start of a transaction, with its settings and a check of the server.
    fn queue_begin(&mut self, purpose: Purpose) {
        self.queued.may_prepare = matches!(
            purpose,
            Purpose::Work {
                has_session: true,
                ..
            }
        );
        let (begin, planning, stall_limit) = match purpose {
            Purpose::Report => (Some("REPEATABLE READ READ ONLY"), "NULL", SILENCE_TIMEOUT),
            Purpose::Work { stall_limit, .. } => {
                (Some("READ COMMITTED"), PLAN_BY_INDEX, stall_limit)
            }
            Purpose::OneStatement if self.keeps_statements() => (None, "NULL", SILENCE_TIMEOUT),
            Purpose::OneStatement => (Some("READ COMMITTED"), "NULL", SILENCE_TIMEOUT),
        };
        self.is_open = begin.is_some();
        if let Some(level) = begin {
            self.queued
                .push(&sql(format!("BEGIN ISOLATION LEVEL {level}")));
        }
        let (stall_limit, lock_timeout) = (stall_limit.as_millis(), LOCK_TIMEOUT.as_millis());
        self.check = Some(self.queued.push(&sql(format!(
            "SELECT {NOW}, {SERVER}, pg_backend_pid()::bigint,
                (extract(epoch FROM now()) * 1000000)::bigint, {IS_READ_ONLY},
                set_config('idle_in_transaction_session_timeout', '{stall_limit}', true),
                set_config('tcp_user_timeout', '{stall_limit}', true),
                set_config('lock_timeout', '{lock_timeout}', true),
                set_config('jit', 'off', true), {planning}, {COMMIT_DURABLY}"
        ))));
    }

    /// Whether sqlx caches prepared statements. If not, it prepares each in a round trip of its own, and
    /// outside a transaction a pooler may then send the execution to another server connection.
    fn keeps_statements(&self) -> bool {
        self.connection.cached_statements_size() > 0
    }

    /// The last check if it is recent, with its time advanced to when a statement sent now will arrive.
    fn recent_check(&self) -> Option<Began> {
        let (began, sent) = self.last_check?;
        let now = later(
            began.now,
            Some(sent.elapsed()).filter(|&age| age < CHECK_LIFETIME)?,
        );
        Some(Began { now, ..began })
    }
}

fn read_check(check: Answer) -> Result<Began> {
    let (now, server, process, began_at, is_read_only) = check.row()?;
    if is_read_only {
        return Err(failure(
            "the server is read-only; the store needs the primary",
        ));
    }
    let id = Some(TxId {
        server,
        process,
        began_at,
    });
    Ok(Began { now, id })
}

#[async_trait]
impl Connection for Session {
    fn dialect(&self) -> &'static SqlDialect {
        self.connection.dialect()
    }

    async fn rows(&mut self, statement: Statement) -> Result<Vec<Row>> {
        let mut values = statement.parameters.iter().map(|it| it.cells());
        let has_no_text = values.all(|cells| matches!(cells, Cells::Ints(_)));
        if !self.queued.is_empty() && has_no_text && Script::suits(&statement) {
            let answer = self.queued.push(&statement);
            self.flush().await?;
            return answer.take();
        }
        self.flush().await?;
        let before = self.last_check.take();
        let rows = self.connection.rows(statement).await?;
        self.last_check = before;
        Ok(rows)
    }

    async fn queue(&mut self, statement: Statement) -> Result<Answer> {
        match Script::suits(&statement) {
            true => Ok(self.queued.push(&statement)),
            false => self.rows(statement).await.map(Answer::of),
        }
    }

    async fn flush(&mut self) -> Result {
        if self.queued.is_empty() {
            return Ok(());
        }
        let (before, check, sent) = (self.last_check.take(), self.check.take(), Instant::now());
        let result = self.queued.run(&mut self.connection).await;
        // A read-only server fails the writes too. Report the check's error first, since it says why.
        let began = check.filter(Answer::has_come).map(read_check).transpose()?;
        result?;
        self.last_check = began.map(|began| (began, sent)).or(before);
        Ok(())
    }

    async fn script(&mut self, text: &str) -> Result {
        self.flush().await?;
        self.connection.script(text).await
    }

    async fn has_transaction(&mut self) -> Result<bool> {
        self.flush().await?;
        self.connection.has_transaction().await
    }

    async fn now(&mut self) -> Result<Timestamp> {
        Answer::of(self.rows(sql(format!("SELECT {NOW}"))).await?).row()
    }

    async fn draw_ids(&mut self, counter: Counter, count: usize) -> Result<Vec<i64>> {
        self.flush().await?;
        self.connection.draw_ids(counter, count).await
    }
}

#[async_trait]
impl OwnConnection for Session {
    async fn configure(&mut self) -> Result {
        let row = with_timeout(self.connection.fetch_one("SHOW server_encoding")).await?;
        match row.try_get(0).map_err(failure)? {
            "UTF8" | "SQL_ASCII" => Ok(()),
            other => Err(failure(format!(
                "the database's encoding is {other}, which cannot hold all text; it must be UTF8"
            ))),
        }
    }

    async fn begin(&mut self, purpose: Purpose) -> Result<Began> {
        match (purpose, self.recent_check()) {
            (Purpose::OneStatement, Some(began)) if self.keeps_statements() => return Ok(began),
            (Purpose::Work { is_quick: true, .. }, Some(began)) => {
                self.queue_begin(purpose);
                return Ok(began);
            }
            _ => self.queue_begin(purpose),
        }
        self.flush().await?;
        Ok(self.last_check.ok_or_else(|| failure("no answer"))?.0)
    }

    async fn commit(&mut self) -> Result {
        if self.is_open {
            self.queued.push(&sql("COMMIT"));
        }
        self.flush().await.map(|()| self.is_open = false)
    }

    async fn roll_back(&mut self) -> Result {
        self.queued.clear();
        match (self.check.take(), std::mem::take(&mut self.is_open)) {
            // The transaction's start was only queued, and never sent.
            (Some(_), _) => Ok(()),
            (None, true) => self.connection.script("ROLLBACK").await,
            // A lone statement may still be under way.
            (None, false) => with_timeout(self.connection.ping()).await,
        }
    }

    async fn busy_transactions(&mut self) -> Result<Vec<TxId>> {
        let busy = sql(format!(
            "SELECT {SERVER}, pid::bigint, (extract(epoch FROM xact_start) * 1000000)::bigint
            FROM pg_stat_activity WHERE state = 'active' AND xact_start IS NOT NULL
                AND wait_event_type IS DISTINCT FROM 'Client'"
        ));
        let id = |(server, process, began_at)| TxId {
            server,
            process,
            began_at,
        };
        let busy = self.queued.push(&busy);
        self.flush().await?;
        Ok(busy.rows()?.into_iter().map(id).collect())
    }

    async fn catch_up_counters(&mut self) -> Result {
        sequences::catch_up(self).await
    }

    async fn close(self: Box<Self>) {
        _ = self.connection.close().await;
    }
}
