//! Rows of `hostling_unique`, and of `hostling_unique_lock`, whose row locks serialise the requests and
//! retries of one unique key.
//!
//! A transaction locks its keys in order, before it locks any job. Nothing waits for a key while holding
//! a job's lock, so a user's open transaction blocks only requests and retries with the same keys.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::codec::{decode, encode};
use super::run::{RunRow, Status};
use super::versioned::Versioned;
use crate::clock::wall::later;
use crate::scheduler::model::{
    Due, Input, JobKey, Need, PartitionKey, Result, RunId, RunRequest, Uniqueness,
};
use crate::scheduler::store::db::change_log::LogEntries;
use crate::scheduler::store::db::connection::Connection;
use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{Batch, Statement, insert, rows, sql};
use crate::throttle::priority::Priority;

const KEYS: Versioned = Versioned {
    table: "hostling_unique",
    key: &["job_id", "key"],
    version: "version",
};

/// How long a key's rows are kept after its last request, if it has no unfinished run by then. A request
/// renews the expiry in the key's lock row once half of this has passed.
const LIFETIME: Duration = Duration::from_mins(2);

/// A job's id and a unique key.
pub(crate) type UniqueKey = (i64, String);

#[derive(Default)]
pub(crate) struct KeyState {
    /// `None` if the key has no row.
    version: Option<i64>,
    /// The ids of the runs with this key that may be unfinished.
    pub(crate) runs: Vec<i64>,
    /// A request that a user's transaction has left for a node to apply.
    pub(crate) request: Option<RunRequest>,
}

pub(crate) type KeyStates = BTreeMap<UniqueKey, KeyState>;

#[derive(Serialize, Deserialize)]
struct StoredRequest(#[serde(with = "Fields")] RunRequest);

#[derive(Serialize, Deserialize)]
#[serde(remote = "RunRequest")]
struct Fields {
    job: JobKey,
    is_typed: bool,
    #[serde(skip)]
    input: Input,
    encoded_input: Option<Arc<str>>,
    priority: Priority,
    due: Due,
    idempotency_key: Option<String>,
    partition: Option<PartitionKey>,
    unique: Option<Uniqueness>,
    max_wait: Option<Duration>,
    after: BTreeMap<RunId, Need>,
}

/// Binds `keys` as the `{rows}` of `statement`, with the columns `job` and `name`.
fn for_each(keys: &BTreeSet<UniqueKey>, statement: String) -> Batch {
    rows(&Vec::from_iter(keys))
        .column("job", |key| key.0)
        .column("name", |key| key.1.as_str())
        .within(sql(statement))
}

fn rows_of_wanted(dialect: &SqlDialect) -> String {
    KEYS.rows(dialect, "{rows}", "wanted.job, wanted.name")
}

fn new_locks<'a>(
    expiries: impl Iterator<Item = (&'a UniqueKey, Timestamp)>,
    ending: Statement,
) -> Batch {
    insert("hostling_unique_lock", &Vec::from_iter(expiries))
        .column("job_id", |(key, _)| key.0)
        .column("key", |(key, _)| key.1.as_str())
        .column("expires_at", |(_, expiry)| *expiry)
        .within(ending)
}

pub(crate) async fn lock(
    connection: &mut dyn Connection,
    keys: BTreeSet<UniqueKey>,
    now: Timestamp,
) -> Result<KeyStates> {
    // An update that changes no row still locks it.
    let renew = sql(
        "ON CONFLICT (job_id, key) DO UPDATE SET expires_at = excluded.expires_at
        WHERE hostling_unique_lock.expires_at < $1",
    );
    let expiries = keys.iter().map(|key| (key, later(now, LIFETIME)));
    let lock = new_locks(expiries, renew.bind(later(now, LIFETIME / 2)));
    connection.queue_batch(lock).await?;
    // Locking the state row too fails a user's transaction whose snapshot predates the row's last change.
    let for_update = connection.dialect().for_update;
    read(connection, keys, for_update).await
}

/// Gives the state of every key. A column that cannot be decoded is treated as empty.
async fn read(
    connection: &mut dyn Connection,
    keys: BTreeSet<UniqueKey>,
    locking: &str,
) -> Result<KeyStates> {
    let select = format!(
        "SELECT job_id, key, version, runs, request FROM hostling_unique WHERE {} {locking}",
        rows_of_wanted(connection.dialect())
    );
    let found = connection.queue_batch(for_each(&keys, select)).await?;
    if !keys.is_empty() {
        connection.flush().await?;
    }
    let mut states = KeyStates::from_iter(keys.into_iter().map(|key| (key, KeyState::default())));
    for (key, version, runs, request) in found.rows::<(_, _, String, Option<String>)>()? {
        let state = KeyState {
            version,
            runs: decode(&runs).unwrap_or_default(),
            request: request.and_then(|text| decode(&text).ok().map(|StoredRequest(it)| it)),
        };
        states.insert(key, state);
    }
    Ok(states)
}

/// Writes the keys' states. The keys must be locked, and each state must list all its unfinished runs.
pub(crate) async fn put(
    connection: &mut dyn Connection,
    keys: KeyStates,
    log: &mut LogEntries,
    now: Timestamp,
) -> Result {
    let has_requests = keys.values().any(|state| state.request.is_some());
    if has_requests {
        log.follow_up(now);
    }
    let stored = |(key, state): (_, KeyState)| {
        (
            key,
            state.version,
            state.runs,
            state.request.map(StoredRequest),
        )
    };
    let keys = Vec::from_iter(keys.into_iter().map(stored));
    let replace = sql(
        "ON CONFLICT (job_id, key, version) DO UPDATE SET version = excluded.version + 1,
        runs = excluded.runs, request = excluded.request, marked_at = excluded.marked_at",
    );
    let rows = insert("hostling_unique", &keys)
        .column("job_id", |(key, ..)| key.0)
        .column("key", |(key, ..)| key.1.as_str())
        // A new row's version must be higher than those of the key's earlier, deleted rows.
        .column("version", |(_, version, ..)| {
            version.unwrap_or(now.as_microsecond())
        })
        .column("runs", |(.., runs, _)| encode(runs))
        .column("request", |(.., request)| request.as_ref().map(encode))
        .column("marked_at", |(.., request)| request.as_ref().map(|_| now))
        .within(replace.private(has_requests));
    connection.queue_batch(rows).await.map(drop)
}

/// Handles up to `most` keys that have expired since `since`, and gives their number. A key with a
/// deferred request is kept for another `LIFETIME`, and one with an unfinished run for that plus the
/// run's age. The others are deleted.
pub(crate) async fn expire(tx: &mut Tx, since: Timestamp, most: usize) -> Result<usize> {
    let (dialect, now) = (tx.dialect(), tx.now);
    let expired = "expires_at BETWEEN $2 AND $3";
    let expired = dialect.first_rows(
        ("hostling_unique_lock", "job_id, key"),
        expired,
        "expires_at",
    );
    let take = sql(format!(
        "DELETE FROM hostling_unique_lock WHERE {expired} RETURNING job_id, key"
    ));
    let keys = tx.all(take.bind(most).bind(since).bind(now)).await?;
    let mut keys = read(&mut **tx, BTreeSet::from_iter(keys), "").await?;
    let with_requests = keys.iter().filter(|(_, state)| state.request.is_some());
    let mut in_use = BTreeMap::from_iter(with_requests.map(|(key, _)| (key.clone(), now)));
    for (row, key, requested_at) in runs_with(&mut **tx, &keys).await? {
        in_use.insert((row.job, key), requested_at);
    }
    let count = keys.len();
    keys.retain(|key, _| !in_use.contains_key(key));
    let delete = format!(
        "DELETE FROM hostling_unique WHERE {}",
        rows_of_wanted(dialect)
    );
    tx.queue_batch(for_each(&keys.into_keys().collect(), delete))
        .await?;
    let expiry = |(key, since): (_, &Timestamp)| {
        (
            key,
            later(now, now.duration_since(*since).unsigned_abs() + LIFETIME),
        )
    };
    tx.queue_batch(new_locks(in_use.iter().map(expiry), sql("")))
        .await?;
    Ok(count)
}

/// Locks and gives up to `most` keys with a request deferred since `since`. Skips keys that other
/// transactions have locked.
pub(crate) fn lock_deferred(dialect: &SqlDialect, since: Timestamp, most: usize) -> Statement {
    let select = format!(
        "SELECT job_id, key FROM hostling_unique AS marked WHERE marked_at >= $1 AND EXISTS (
            SELECT 1 FROM hostling_unique_lock WHERE job_id = marked.job_id AND key = marked.key {})
        ORDER BY marked_at LIMIT $2",
        dialect.skip_locked
    );
    sql(select).bind(since).bind(most)
}

/// Gives the runs' unique keys that have a deferred request.
pub(crate) fn deferred_of(runs: impl IntoIterator<Item = i64>) -> Statement {
    let request = KEYS.column("marked_at", "run.job_id, run.unique_key");
    let select = format!(
        "SELECT job_id, unique_key FROM hostling_run AS run WHERE id IN $1 AND {request} IS NOT NULL"
    );
    sql(select).list(runs)
}

/// The unfinished runs of the keys. Each comes with its key and the time of its first request.
pub(crate) async fn runs_with(
    connection: &mut dyn Connection,
    keys: &KeyStates,
) -> Result<Vec<(RunRow, String, Timestamp)>> {
    let ids = Vec::from_iter(keys.values().flat_map(|state| &state.runs).copied());
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let select = sql(format!(
        "SELECT {}, unique_key, requested_at FROM hostling_run WHERE id IN $1 AND state + 0 <> {}",
        RunRow::COLUMNS,
        Status::Failed as i64
    ));
    connection.all(select.list(ids)).await
}
