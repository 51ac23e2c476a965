//! Requesting runs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::scheduler::model::{Result, RunId, RunRequest, SchedulerError};
use crate::scheduler::rules::request;
use crate::scheduler::store::backend::Receipt;
use crate::scheduler::store::sql::db::database::Hint;
use crate::scheduler::store::sql::db::link::{Counter, Link};
use crate::scheduler::store::sql::db::statement::{insert, sql};
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::run::{self, NewRun};

pub(crate) async fn enqueue(shared: &Shared, requests: &[RunRequest]) -> Result<Vec<Receipt>> {
    // Before the transaction, which must not sit idle while a million requests are encoded.
    let data = requests.iter().map(|it| it.data.encode()).collect();
    let mut tx = shared.pool.write().await?;
    let now = tx.now;
    let (receipts, hint) = add(&mut *tx, requests, data, now).await?;
    tx.hint(hint);
    tx.commit().await?;
    shared.signals.raise(hint.into());
    for (request, _) in requests
        .iter()
        .zip(&receipts)
        .filter(|it| !it.1.is_duplicate)
    {
        let at = request::time_of(request.due, now);
        shared.executor.reporter.scheduled(&request.job, None, at);
    }
    Ok(receipts)
}

/// Enqueues inside the transaction that the user has open on `link`.
pub(crate) async fn enqueue_in(
    shared: &Shared,
    link: &mut dyn Link,
    requests: &[RunRequest],
) -> Result<Vec<RunId>> {
    shared.database.open().await?;
    let now = link.now().await?;
    link.join_writers().await?;
    let data = requests.iter().map(|it| it.data.encode()).collect();
    let (receipts, hint) = add(link, requests, data, now).await?;
    shared.database.hint(link, hint).await?;
    Ok(receipts.iter().map(|receipt| receipt.id).collect())
}

async fn add(
    link: &mut dyn Link,
    requests: &[RunRequest],
    data: Vec<Option<String>>,
    now: Timestamp,
) -> Result<(Vec<Receipt>, Hint)> {
    let jobs = job_ids(link, requests).await?;
    let ids = link.new_ids(Counter::Runs, requests.len()).await?;
    let key = |index: usize| Some((jobs[index], requests[index].idempotency_key.clone()?));
    // In order, so that two transactions with the same keys do not wait for each other.
    let mut firsts = BTreeMap::new();
    for (index, &id) in ids.iter().enumerate() {
        key(index).map(|key| firsts.entry(key).or_insert(id));
    }
    remember_keys(link, &mut firsts, now).await?;
    let (mut receipts, mut runs) = (Vec::with_capacity(ids.len()), Vec::new());
    for (index, data) in data.into_iter().enumerate() {
        let first = key(index).map_or(ids[index], |key| firsts[&key]);
        let mut receipt = Receipt::of(RunId::stored(first.unsigned_abs()));
        receipt.is_duplicate = first != ids[index];
        if !receipt.is_duplicate {
            let (run, effect) = request::accept(&requests[index], receipt.id, now);
            runs.push(NewRun {
                run,
                job: jobs[index],
                due_at: run::due_at(&effect, now),
                data,
            });
        }
        receipts.push(receipt);
    }
    run::add(link, &runs).await?;
    let first_due = runs.iter().filter_map(|run| run.due_at).min();
    Ok((receipts, Hint::of_runs(first_due, now)))
}

async fn job_ids(link: &mut dyn Link, requests: &[RunRequest]) -> Result<Vec<i64>> {
    let keys = BTreeSet::from_iter(requests.iter().map(|request| request.job.as_str()));
    let find = sql("SELECT key, id FROM hostling_job WHERE key IN $1").list(keys);
    let ids = link.map::<String, i64>(find).await?;
    let id = |request: &RunRequest| match ids.get(request.job.as_str()) {
        Some(&id) => Ok(id),
        None => Err(SchedulerError::UnknownJob(request.job.clone())),
    };
    requests.iter().map(id).collect()
}

/// Records idempotency keys with their runs, and points those that were known at the first runs.
async fn remember_keys(
    link: &mut dyn Link,
    firsts: &mut BTreeMap<(i64, String), i64>,
    now: Timestamp,
) -> Result {
    let rows = |keys: &[((i64, String), i64)], clauses| {
        insert("hostling_key", keys)
            .column("job_id", |(key, _)| key.0)
            .column("key", |(key, _)| key.1.as_str())
            .column("run_id", |(_, run)| *run)
            .column("expires_at", |_| request::key_expiry(now))
            .ending(clauses)
    };
    let lock = "ON CONFLICT (job_id, key) DO UPDATE SET run_id = hostling_key.run_id
        RETURNING job_id, key, run_id, expires_at";
    let lock = rows(&Vec::from_iter(firsts.clone()), lock);
    let mut expired = Vec::new();
    for (key, run, expiry) in link.send_returning::<((i64, String), i64, _)>(lock).await? {
        match request::is_remembered(expiry, now) {
            true => _ = firsts.insert(key, run),
            false => expired.push((key.clone(), firsts[&key])),
        }
    }
    let renew = "ON CONFLICT (job_id, key) DO UPDATE
        SET run_id = excluded.run_id, expires_at = excluded.expires_at";
    link.send(rows(&expired, renew)).await
}
