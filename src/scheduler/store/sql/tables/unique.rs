//! Rows of `hostling_unique`.
//!
//! A transaction locks those of its keys in order, before any job. Nothing that holds a job's lock
//! waits for one, so a user's open transaction holds up only other requests with its keys.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::codec::{decode, encode};
use super::run::RunRow;
use crate::clock::wall::later;
use crate::scheduler::model::{
    Due, Input, JobKey, Need, PartitionKey, Result, RunId, RunRequest, Uniqueness,
};
use crate::scheduler::store::db::connection::Connection;
use crate::scheduler::store::db::dialect::Dialect;
use crate::scheduler::store::db::statement::{Statement, insert, rows, sql};
use crate::throttle::priority::Priority;

/// A row with no request is only a lock, and is made again when it is needed.
const LIFETIME: Duration = Duration::from_mins(1);

/// A job's id and a unique key.
pub(crate) type UniqueKey = (i64, String);

/// Keys, each with the request that is left for a node to apply.
pub(crate) type Deferred = BTreeMap<UniqueKey, Option<RunRequest>>;

#[derive(Serialize, Deserialize)]
struct Stored(#[serde(with = "Fields")] RunRequest);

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

/// Locks the keys, and gives those that have requests. One that cannot be read is `None`.
pub(crate) async fn lock(
    connection: &mut dyn Connection,
    keys: &BTreeSet<UniqueKey>,
    now: Timestamp,
) -> Result<Deferred> {
    let wanted = Vec::from_iter(keys);
    let lock = insert("hostling_unique", &wanted)
        .column("job_id", |key| key.0)
        .column("key", |key| key.1.as_str())
        .column("expires_at", |_| later(now, LIFETIME))
        .ending(
            "ON CONFLICT (job_id, key) DO UPDATE SET expires_at = excluded.expires_at
            RETURNING job_id, key, request",
        );
    let rows: Vec<(UniqueKey, Option<String>)> = connection.send_returning(lock).await?;
    let read =
        |(key, text): (_, Option<String>)| Some((key, decode(&text?).ok().map(|Stored(it)| it)));
    Ok(rows.into_iter().filter_map(read).collect())
}

/// Sets the requests of keys that are locked.
pub(crate) async fn put(connection: &mut dyn Connection, keys: Deferred, now: Timestamp) -> Result {
    let keys = Vec::from_iter(
        keys.into_iter()
            .map(|(key, request)| (key, request.map(Stored))),
    );
    let rows = insert("hostling_unique", &keys)
        .column("job_id", |(key, _)| key.0)
        .column("key", |(key, _)| key.1.as_str())
        .column("expires_at", |(_, request)| {
            request.is_none().then(|| later(now, LIFETIME))
        })
        .column("request", |(_, request)| request.as_ref().map(encode))
        .column("marked_at", |(_, request)| request.as_ref().map(|_| now))
        .ending(
            "ON CONFLICT (job_id, key) DO UPDATE SET expires_at = excluded.expires_at,
                request = excluded.request, marked_at = excluded.marked_at",
        );
    connection.send(rows).await
}

/// Locks and gives some of the keys that have had requests since then, leaving out those that others
/// have locked.
pub(crate) fn lock_deferred(dialect: &Dialect, since: Timestamp, most: usize) -> Statement {
    let select = format!(
        "SELECT job_id, key FROM hostling_unique WHERE marked_at >= $1 ORDER BY marked_at LIMIT $2 {}",
        dialect.skip_locked
    );
    sql(select).bind(since).bind(most)
}

/// Gives those of the runs' keys that have requests.
pub(crate) fn deferred_of(runs: impl IntoIterator<Item = i64>) -> Statement {
    let select = "SELECT job_id, unique_key FROM hostling_run AS run WHERE id IN $1 AND
        (SELECT request FROM hostling_unique WHERE job_id = run.job_id AND key = run.unique_key) IS NOT NULL";
    sql(select).list(runs)
}

/// The runs that have the keys, failed ones too. Each comes with its key and the time of its first request.
pub(crate) async fn runs_with(
    connection: &mut dyn Connection,
    keys: &[&UniqueKey],
) -> Result<Vec<(RunRow, String, Timestamp)>> {
    let same_key = "unique_key = wanted.key AND job_id = wanted.job";
    let select = sql(format!(
        "SELECT {}, unique_key, requested_at FROM hostling_run WHERE {}",
        RunRow::COLUMNS,
        (connection.dialect()).rows_for_each("hostling_run", "id", same_key)
    ));
    let wanted = rows(keys)
        .column("job", |key| key.0)
        .column("key", |key| key.1.as_str());
    connection.send_returning(wanted.within(select)).await
}
