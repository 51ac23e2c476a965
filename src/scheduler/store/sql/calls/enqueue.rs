//! Requesting runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use jiff::Timestamp;

use super::accept::{Acceptance, Accepted, Keys, on_known_key};
use super::call::EnqueueCall;
use super::jobs;
use crate::scheduler::model::{Result, RunId, RunRequest};
use crate::scheduler::rules::request;
use crate::scheduler::store::backend::Receipt;
use crate::scheduler::store::db::change_log::LogEntries;
use crate::scheduler::store::db::connection::{Connection, Counter, LOCK_TIMEOUT};
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::db::statement::{Statement, insert, sql};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::unique::{self, UniqueKey};
use crate::scheduler::store::sql::tables::{dependency, job, new_run, outcome};

/// Each call's answer.
type Answers = Vec<Result<Vec<Receipt>>>;

/// Who owns the transaction.
#[derive(Clone, Copy)]
enum Caller<'a> {
    /// The store, which waits this long for a key that another transaction has locked.
    Store(Duration),
    /// A user, whose transaction may stay open for long and so must lock no job. The pool is the store's.
    User(&'a Arc<Pool>),
    /// A user, on a database with one writer, where the transaction locks everything anyway.
    SoleWriter,
}

/// Enqueues a batch of small calls together, in one statement where possible.
pub(super) async fn commit_shared(
    shared: &SharedStore,
    calls: &[EnqueueCall],
    key_wait: Duration,
) -> Result<Answers> {
    #[cfg(feature = "postgres")]
    if !shared.database.has_one_writer() && calls.iter().all(EnqueueCall::is_independent) {
        let accepted = super::enqueue_at_once::commit(shared, calls, key_wait).await?;
        let mut answers = tell(shared, calls, accepted);
        for (call, answer) in calls.iter().zip(&mut answers) {
            if expects_job(call, answer) {
                let again = commit(shared, std::slice::from_ref(call), key_wait).await;
                *answer = again.and_then(|mut answers| answers.remove(0));
            }
        }
        return Ok(answers);
    }
    commit(shared, calls, key_wait).await
}

/// Whether the call may have failed only because a typed request's job has not been added yet.
#[cfg(feature = "postgres")]
fn expects_job(call: &EnqueueCall, answer: &Result<Vec<Receipt>>) -> bool {
    answer.is_err() && call.requests.iter().any(|request| request.is_typed)
}

pub(super) async fn commit(
    shared: &SharedStore,
    calls: &[EnqueueCall],
    key_wait: Duration,
) -> Result<Answers> {
    let mut tx = shared.pool.quick().await?;
    tx.write().await?;
    let now = tx.now;
    let accepted = add(&mut *tx, calls, Vec::new(), Caller::Store(key_wait), now).await?;
    tx.log = accepted.log.clone();
    tx.commit().await?;
    Ok(tell(shared, calls, accepted))
}

fn tell(shared: &SharedStore, calls: &[EnqueueCall], accepted: Accepted) -> Answers {
    shared.signals.tell(accepted.log);
    let answers = calls.iter().zip(&accepted.receipts);
    let answered = answers.flat_map(|(call, it)| call.requests.iter().zip(it.iter().flatten()));
    for (request, _) in answered.filter(|(_, receipt)| !receipt.is_duplicate) {
        let due = request::due(request, Duration::ZERO, accepted.now);
        (shared.executor.reporter).scheduled(
            &request.job,
            None,
            request::time_of(due, accepted.now),
        );
    }
    accepted.receipts
}

/// Enqueues inside the transaction that the user has open on `connection`.
pub(crate) async fn enqueue_in(
    shared: &SharedStore,
    connection: &mut dyn Connection,
    requests: Vec<RunRequest>,
) -> Result<Vec<RunId>> {
    shared.database.open().await?;
    connection.join_writers().await?;
    let calls = &[EnqueueCall::new(requests)];
    let ids = |receipts: Vec<Receipt>| receipts.iter().map(|receipt| receipt.id).collect();
    #[cfg(feature = "postgres")]
    if !shared.database.has_one_writer()
        && calls[0].size <= EnqueueCall::MAX_SHARED
        && calls[0].is_independent()
    {
        let answer = super::enqueue_at_once::add(shared, connection, calls)
            .await?
            .receipts
            .remove(0);
        if !expects_job(&calls[0], &answer) {
            return answer.map(ids);
        }
    }
    let now = connection.now().await?;
    let caller = match shared.database.has_one_writer() {
        true => Caller::SoleWriter,
        false => Caller::User(&shared.pool),
    };
    let mut accepted = add(connection, calls, Vec::new(), caller, now).await?;
    shared.database.publish(connection, &accepted.log).await?;
    accepted.receipts.remove(0).map(ids)
}

/// Applies some of the requests that users' transactions have deferred from `since` on. Returns
/// whether there were any.
pub(crate) async fn apply_deferred(
    shared: &SharedStore,
    pool: &Arc<Pool>,
    since: Timestamp,
) -> Result<bool> {
    let mut tx = pool.work().await?;
    let lock = unique::lock_deferred(tx.dialect(), since, 100);
    let keys: Vec<UniqueKey> = tx.all(lock).await?;
    let has_any = !keys.is_empty();
    apply(shared, tx, keys).await.map(|()| has_any)
}

/// Applies the deferred requests that are stored with the keys, and commits.
pub(super) async fn apply(shared: &SharedStore, mut tx: Tx, keys: Vec<UniqueKey>) -> Result {
    if !keys.is_empty() {
        tx.write().await?;
        let (caller, now) = (Caller::Store(LOCK_TIMEOUT), tx.now);
        tx.log = add(&mut *tx, &[], keys, caller, now).await?.log;
    }
    let log = tx.log.clone();
    tx.commit().await?;
    shared.signals.tell(log);
    Ok(())
}

/// Accepts the calls, after applying the deferred requests of their unique keys and of `other_keys`.
async fn add(
    connection: &mut dyn Connection,
    calls: &[EnqueueCall],
    other_keys: Vec<UniqueKey>,
    caller: Caller<'_>,
    now: Timestamp,
) -> Result<Accepted> {
    let mut accept = Acceptance {
        now,
        ..Acceptance::default()
    };
    look_up(connection, calls, &mut accept).await?;
    let passing = calls.iter().filter(|call| accept.check(call, true).is_ok());
    let requests = Vec::from_iter(passing.flat_map(|call| &call.requests));
    let expected = requests
        .iter()
        .map(|it| &it.job)
        .filter(|&job| !accept.jobs.contains_key(job));
    let expected = match (caller, BTreeSet::from_iter(expected)) {
        (Caller::User(pool), keys) if !keys.is_empty() => {
            let mut tx = pool.write().await?;
            let jobs = jobs::expect(&mut *tx, keys).await?;
            tx.commit().await.map(|()| jobs)?
        }
        (_, keys) => jobs::expect(connection, keys).await?,
    };
    accept.jobs.extend(expected);

    if let Caller::Store(key_wait) = caller {
        connection.set_lock_wait(key_wait).await?;
    }
    let unique_key =
        |it: &&RunRequest| Some((accept.jobs[&it.job], it.unique.as_ref()?.key.clone()));
    let unique_keys = requests.iter().filter_map(unique_key).chain(other_keys);
    let left = accept.unique.lock(connection, unique_keys, now).await?;
    let mut ids = connection
        .new_ids(Counter::Runs, left.len() + requests.len())
        .await?
        .into_iter();
    for (request, &id) in requests.iter().zip(&ids.as_slice()[left.len()..]) {
        if let Some(key) = &request.idempotency_key {
            (accept.keys.entry((accept.jobs[&request.job], key.clone()))).or_insert(id);
        }
    }
    accept.keys = put_keys(
        connection,
        &accept.keys,
        sql(on_known_key("$1")).bind(now),
        now,
    )
    .await?;
    if let Caller::Store(_) = caller {
        connection.set_lock_wait(LOCK_TIMEOUT).await?;
    }
    let may_lock_jobs = !matches!(caller, Caller::User(_));
    accept.unique.read_runs(connection, may_lock_jobs).await?;

    accept.runs.reserve(ids.len());
    for ((job, request), id) in left.into_iter().zip(&mut ids) {
        accept.accept(job, &request, id);
    }
    let receipts = Vec::from_iter(calls.iter().map(|call| accept.accept_call(call, &mut ids)));
    let log = write(connection, accept).await?;
    Ok(Accepted { receipts, log, now })
}

/// Reads the requests' jobs, and the endings of the runs that the requests depend on.
async fn look_up(
    connection: &mut dyn Connection,
    calls: &[EnqueueCall],
    accept: &mut Acceptance,
) -> Result {
    let requests = || calls.iter().flat_map(|call| &call.requests);
    let keys = HashSet::from_iter(requests().map(|it| it.job.as_str()));
    let jobs = connection.queue(job::ids_of(keys)).await?;
    let earlier = requests().flat_map(|request| request.after.keys());
    let earlier = Vec::from_iter(BTreeSet::from_iter(earlier.map(|run| run.number() as i64)));
    let mut endings = Vec::new();
    for runs in earlier.chunks(20_000) {
        let ticks = sql("SELECT id FROM hostling_run WHERE id IN $1 AND trigger_name IS NOT NULL");
        let ticks = connection.queue(ticks.list(runs.iter().copied())).await?;
        endings.push((connection.queue(outcome::find(runs)).await?, ticks));
    }
    connection.flush().await?;
    accept.jobs.extend(jobs.rows()?);
    for (found, ticks) in endings {
        accept.ticks.extend(ticks.rows::<u64>()?);
        accept.ended.extend(outcome::of(found)?);
    }
    Ok(())
}

async fn write(connection: &mut dyn Connection, mut accept: Acceptance) -> Result<LogEntries> {
    let (mut log, unique, now) = (
        LogEntries::default(),
        std::mem::take(&mut accept.unique),
        accept.now,
    );
    accept
        .runs
        .extend(unique.write(connection, &mut log, now).await?);
    new_run::add(connection, &accept.runs, now).await?;
    dependency::put(connection, &accept.dependencies, now).await?;
    let replace = sql("ON CONFLICT (job_id, key) DO UPDATE SET run_id = excluded.run_id");
    put_keys(connection, &accept.moved_keys, replace, now).await?;
    log.merge(accept.log());
    Ok(log)
}

/// Records idempotency keys with their runs. The keys are inserted in order, so that two transactions
/// with the same keys do not deadlock.
async fn put_keys(
    connection: &mut dyn Connection,
    keys: &Keys,
    ending: Statement,
    now: Timestamp,
) -> Result<Keys> {
    let keys = Vec::from_iter(keys);
    let put = insert("hostling_key", &keys)
        .column("job_id", |(key, _)| key.0)
        .column("key", |(key, _)| key.1.as_str())
        .column("run_id", |(_, run)| **run)
        .column("expires_at", |_| request::key_expiry(now))
        .within(ending);
    Ok(connection.send_returning(put).await?.into_iter().collect())
}
