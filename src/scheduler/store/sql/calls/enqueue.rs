//! Requesting runs.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::call::{Accepted, Call, Drawn, Keys};
use crate::scheduler::model::{Result, RunId, RunRequest};
use crate::scheduler::rules::request;
use crate::scheduler::store::backend::Receipt;
use crate::scheduler::store::db::link::{Counter, Link};
use crate::scheduler::store::db::statement::{insert, sql};
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::run;

/// Each call's answer.
type Answers = Vec<Result<Vec<Receipt>>>;

/// Enqueues calls that are small together, and does not wait long for another transaction's keys.
pub(super) async fn commit_shared(shared: &Shared, calls: &mut [Call]) -> Result<Answers> {
    #[cfg(feature = "postgres")]
    if !shared.database.has_one_writer() {
        let accepted = super::enqueue_at_once::commit(shared, calls).await?;
        return Ok(tell(shared, calls, accepted));
    }
    commit(shared, calls).await
}

pub(super) async fn commit(shared: &Shared, calls: &mut [Call]) -> Result<Answers> {
    let mut tx = shared.pool.write().await?;
    let now = tx.now;
    let accepted = add(&mut *tx, calls, now).await?;
    tx.news = accepted.news.clone();
    tx.commit().await?;
    Ok(tell(shared, calls, accepted))
}

fn tell(shared: &Shared, calls: &[Call], accepted: Accepted) -> Answers {
    shared.signals.tell(accepted.news);
    let answers = calls.iter().zip(&accepted.receipts);
    let answered = answers.flat_map(|(call, it)| call.requests.iter().zip(it.iter().flatten()));
    let new = answered.filter(|(_, receipt)| !receipt.is_duplicate);
    for ((request, _), new) in new.zip(&accepted.runs) {
        (shared.executor.reporter).scheduled(&request.job, None, new.run.scheduled_at);
    }
    accepted.receipts
}

/// Enqueues inside the transaction that the user has open on `link`.
pub(crate) async fn enqueue_in(
    shared: &Shared,
    link: &mut dyn Link,
    requests: Vec<RunRequest>,
) -> Result<Vec<RunId>> {
    shared.database.open().await?;
    link.join_writers().await?;
    let calls = &mut [Call::new(requests)];
    let mut accepted = match calls[0].size {
        #[cfg(feature = "postgres")]
        ..=Call::MAX_SHARED if !shared.database.has_one_writer() => {
            super::enqueue_at_once::add(shared, link, calls).await?
        }
        _ => {
            let now = link.now().await?;
            let accepted = add(link, calls, now).await?;
            shared.database.publish(link, &accepted.news).await?;
            accepted
        }
    };
    let receipts = accepted.receipts.remove(0)?;
    Ok(receipts.iter().map(|receipt| receipt.id).collect())
}

async fn add(link: &mut dyn Link, calls: &mut [Call], now: Timestamp) -> Result<Accepted> {
    let requests = || calls.iter().flat_map(|call| &call.requests);
    let keys = BTreeSet::from_iter(requests().map(|request| request.job.as_str()));
    let find = sql("SELECT key, id FROM hostling_job WHERE key IN $1").list(keys);
    let jobs = link.map::<String, i64>(find).await?;
    let mut drawn = Drawn {
        now,
        jobs: requests()
            .map(|it| jobs.get(it.job.as_str()).copied())
            .collect(),
        ids: Vec::new(),
        keys: Keys::new(),
    };
    let known = drawn.jobs_of(calls).into_iter().zip(&*calls);
    let known = known.flat_map(|(jobs, call)| jobs.into_iter().flatten().zip(&call.requests));
    let known = Vec::from_iter(known);
    drawn.ids = link.new_ids(Counter::Runs, known.len()).await?;
    for ((job, request), &id) in known.into_iter().zip(&drawn.ids) {
        if let Some(key) = &request.idempotency_key {
            drawn.keys.entry((job, key.clone())).or_insert(id);
        }
    }
    remember_keys(link, &mut drawn.keys, now).await?;
    let accepted = drawn.accept(calls);
    run::add(link, &accepted.runs).await.map(|()| accepted)
}

/// Records idempotency keys with their runs, and points those that were known at the first runs.
/// They go in order, so that two transactions with the same keys do not wait for each other.
async fn remember_keys(link: &mut dyn Link, keys: &mut Keys, now: Timestamp) -> Result {
    let new = Vec::from_iter(std::mem::take(keys));
    let remember = insert("hostling_key", &new)
        .column("job_id", |(key, _)| key.0)
        .column("key", |(key, _)| key.1.as_str())
        .column("run_id", |(_, run)| *run)
        .column("expires_at", |_| request::key_expiry(now))
        .within(sql(super::call::on_known_key("$1")).bind(now));
    keys.extend(
        link.send_returning::<((i64, String), i64)>(remember)
            .await?,
    );
    Ok(())
}
