//! An enqueue as one statement, which only PostgreSQL can do.
//!
//! The database supplies the ids and the time, so the statement itself has to decide each run's state
//! and due time. The conformance suite checks that it agrees with `rules::request`.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;

use super::accept::{Acceptance, Accepted, on_known_key};
use super::call::EnqueueCall;
use crate::scheduler::model::{Due, Result, RunRequest};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::request::{key_expiry, time_of};
use crate::scheduler::store::db::change_log::{Count, DUE};
use crate::scheduler::store::db::connection::{Connection, LOCK_TIMEOUT};
use crate::scheduler::store::db::postgres::connection::{COMMIT_DURABLY, DIALECT, NOW};
use crate::scheduler::store::db::statement::{Statement, rows, sql};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::queue::QueueKind;
use crate::scheduler::store::sql::tables::run::{MAX_INLINE, Status, rank_code};

/// For requests with no key, partition or large data. Merely opening the tables for those is slow.
static PLAIN: LazyLock<String> = LazyLock::new(|| text(true));
static FULL: LazyLock<String> = LazyLock::new(|| text(false));

/// `$1` is the lock timeout, or null in a user's transaction. `$2` and `$3` are the channel and the
/// signature, if the statement is to notify. It then notifies even with nothing to log, because the
/// calls just after it will hold back their notifications.
fn text(is_plain: bool) -> String {
    let (scheduled, ready) = (Status::Scheduled as i64, Status::Ready as i64);
    let in_partition = Status::InPartition as i64;
    let end_of_time = Timestamp::MAX.as_microsecond();
    let key_lifetime = key_expiry(Timestamp::UNIX_EPOCH).as_microsecond();
    let (on_known_key, (no_job, due)) = (on_known_key("(SELECT now FROM clock)"), DUE);
    let mut new = "new AS (SELECT * FROM drawn WHERE id IS NOT NULL)".into();
    let (turns, unfinished) = (QueueKind::Turns as i64, Count::Unfinished as i64);
    let (mut keys, mut in_partitions) = ("", String::new());
    if !is_plain {
        keys = "UNION ALL SELECT NULL, job_id, run_id, NULL, key FROM keys";
        in_partitions = format!(
            "UNION ALL SELECT txid_current(), job_id, rank + {}, min(id), count(*)
            FROM new WHERE partition_key IS NOT NULL GROUP BY job_id, rank",
            QueueKind::RunsInPartitions as i64
        );
        new = format!(
            r#"keys AS (
                INSERT INTO hostling_key (job_id, key, run_id, expires_at)
                SELECT DISTINCT ON (job_id, key COLLATE "C") job_id, key, id, now + {key_lifetime}
                FROM drawn WHERE id IS NOT NULL AND key IS NOT NULL ORDER BY job_id, key COLLATE "C", id
                {on_known_key}
            ), new AS (
                SELECT * FROM drawn WHERE id IS NOT NULL AND (key IS NULL OR id IN (SELECT run_id FROM keys))
            ), large AS (
                INSERT INTO hostling_data SELECT id, data FROM new WHERE size > {MAX_INLINE}
            ), turns AS (
                INSERT INTO hostling_turn (job_id, rank, starts, at, until, partition_key)
                SELECT job_id, rank, concat('[[', rank, ',', min(id), ']]'), now, now, partition_key FROM new
                WHERE time <= now AND partition_key IS NOT NULL
                GROUP BY job_id, rank, now, partition_key ORDER BY min(id)
            )"#
        );
    }
    format!(
        r#"WITH clock AS MATERIALIZED (
            SELECT {NOW} AS now, CASE WHEN $1 IS NOT NULL THEN {COMMIT_DURABLY} END AS durable,
                CASE WHEN $1 IS NOT NULL THEN set_config('lock_timeout', $1, true) END AS time_limit
        ), asked AS MATERIALIZED (
            SELECT request.*, (SELECT id FROM hostling_job WHERE key = request.job) AS job_id, now,
                coalesce(at, least(now + delay, {end_of_time})) AS time, octet_length(data) AS size
            FROM clock, {{rows}} AS request
        ), drawn AS MATERIALIZED (
            SELECT *, CASE WHEN caller NOT IN (SELECT caller FROM asked WHERE job_id IS NULL)
                THEN nextval('hostling_run_ids') END AS id FROM asked
        ), {new}, runs AS (
            INSERT INTO hostling_run
                (id, job_id, state, rank, priority, scheduled_at, due_at, partition_key, size, data)
            SELECT id, job_id, CASE WHEN time > now THEN {scheduled}
                    WHEN partition_key IS NULL THEN {ready} ELSE {in_partition} END,
                rank, priority, time, CASE WHEN time > now THEN time END, partition_key, size,
                CASE WHEN size <= {MAX_INLINE} THEN data END FROM new
        ), log AS (
            INSERT INTO hostling_change_log SELECT txid_current(), job_id,
                CASE WHEN partition_key IS NULL THEN rank ELSE rank + {turns} END,
                min(CASE WHEN partition_key IS NULL THEN id ELSE now END), count(*)
            FROM new WHERE time <= now GROUP BY 2, 3 {in_partitions}
            UNION ALL SELECT txid_current(), {no_job}, {due}, min(time), 0
            FROM new WHERE time > now HAVING count(*) > 0
            UNION ALL SELECT txid_current(), job_id, {unfinished}, 0, count(*) FROM new GROUP BY job_id
            RETURNING rank, concat_ws(' ', $3, job_id, rank, first, runs, bound) AS message
        )
        SELECT position, job_id, id, now,
            (SELECT pg_notify($2, coalesce(min(message), $3))::text FROM log
                WHERE rank >= 0 HAVING $2 IS NOT NULL) FROM drawn {keys}"#
    )
}

/// A result row: a request's position, job, run id and the time. Or, with no position or time, the
/// job, run id and text of an idempotency key.
type Found = (
    Option<usize>,
    Option<i64>,
    Option<i64>,
    Option<Timestamp>,
    Option<String>,
);

pub(super) async fn commit(
    shared: &SharedStore,
    calls: &[EnqueueCall],
    key_wait: Duration,
) -> Result<Accepted> {
    let mut requests = calls.iter().flat_map(|call| &call.requests);
    let has_keys = requests.any(|request| request.idempotency_key.is_some());
    let wait = if has_keys { key_wait } else { LOCK_TIMEOUT };
    shared.database.open().await?;
    let found = shared
        .pool
        .alone(statement(shared, calls, Some(wait)))
        .await?;
    Ok(accept(found, calls))
}

/// Enqueues inside a user's transaction, without changing that transaction's settings.
pub(super) async fn add(
    shared: &SharedStore,
    connection: &mut dyn Connection,
    calls: &[EnqueueCall],
) -> Result<Accepted> {
    let found = connection.all(statement(shared, calls, None)).await?;
    Ok(accept(found, calls))
}

fn statement(shared: &SharedStore, calls: &[EnqueueCall], wait: Option<Duration>) -> Statement {
    let mut items = Vec::<(usize, usize, &RunRequest)>::new();
    for (caller, call) in calls.iter().enumerate() {
        for request in &call.requests {
            items.push((items.len(), caller, request));
        }
    }
    let (channel, signature) = shared.database.channel_if_due(wait.is_none()).unzip();
    let is_plain = items.iter().all(|(.., it)| {
        let is_small = it.encoded_input.as_deref().map_or(0, str::len) <= MAX_INLINE;
        is_small && it.idempotency_key.is_none() && it.partition.is_none()
    });
    let text = if is_plain { &PLAIN } else { &FULL };
    let enqueue = sql(text.as_str()).bind(wait.map(|wait| wait.as_millis().to_string()));
    let requests = rows(&items)
        .column("position", |it| it.0)
        .column("caller", |it| it.1)
        .column("job", |it| it.2.job.as_str())
        .column("key", |it| it.2.idempotency_key.as_deref())
        .column("priority", |it| i64::from(it.2.priority))
        .column("rank", |it| rank_code(Rank::Priority(it.2.priority)))
        .column("delay", |it| time_of(it.2.due, Timestamp::UNIX_EPOCH))
        .column("at", |it| match it.2.due {
            Due::At(time) => Some(time),
            Due::After(_) => None,
        })
        .column("partition_key", |it| {
            it.2.partition.as_deref().map(String::as_str)
        })
        .column("data", |it| it.2.encoded_input.as_deref());
    DIALECT.spell(requests.within(enqueue.bind(channel).bind(signature)))
}

fn accept(mut found: Vec<Found>, calls: &[EnqueueCall]) -> Accepted {
    found.sort_by_key(|row| row.0);
    let (mut accept, mut ids) = (Acceptance::default(), Vec::new());
    let mut requests = calls.iter().flat_map(|call| &call.requests);
    for (_, job, id, now, key) in found {
        match now {
            Some(now) => {
                accept.now = now;
                (accept.jobs).extend(requests.next().map(|it| it.job.clone()).zip(job));
                ids.extend(id);
            }
            None => accept.keys.extend(job.zip(key).zip(id)),
        }
    }
    let mut ids = ids.into_iter();
    let receipts = calls.iter().map(|call| accept.accept_call(call, &mut ids));
    Accepted {
        receipts: receipts.collect(),
        log: accept.log(),
        now: accept.now,
    }
}
