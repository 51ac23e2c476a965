//! Requesting, interrupting and retrying runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::outcomes::Follower;
use crate::clock::wall::later;
use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::request::{KEY_LIFETIME, OutcomeSource, RunHandle, RunRequest};
use crate::scheduler::store::backend::Target;
use crate::scheduler::store::sql::db::database::Hint;
use crate::scheduler::store::sql::db::link::{Counter, Link};
use crate::scheduler::store::sql::db::statement::{insert, sql};
use crate::scheduler::store::sql::node::signals::Want;
use crate::scheduler::store::sql::shared::Shared;
use crate::scheduler::store::sql::tables::codec::encode_data;
use crate::scheduler::store::sql::tables::history::read_record;
use crate::scheduler::store::sql::tables::run::{self, INTERRUPTED, RunRow};
use crate::scheduler::store::sql::tables::{job, lane};

/// The run that answers a request.
struct Answer {
    job: i64,
    id: i64,
    is_duplicate: bool,
}

pub(crate) async fn enqueue(shared: &Shared, requests: &[RunRequest]) -> Result<Vec<RunHandle>> {
    // Before the transaction, which must not sit idle while a million requests are encoded.
    let runs = requests.iter().map(row_of).collect();
    let mut tx = shared.pool.write().await?;
    let now = tx.now;
    let answers = add(&mut *tx, requests, runs, now).await?;
    tx.hint(Hint::Runs);
    tx.commit().await?;
    shared.signals.raise(Want::Runs);

    let mut followers = HashMap::default();
    let handle = |(request, answer): (&RunRequest, Answer)| {
        if !answer.is_duplicate {
            shared.runner.reporter.scheduled(&request.job, None, now);
        }
        let follower = followers.entry(answer.job);
        RunHandle {
            id: RunId::stored(answer.id.unsigned_abs()),
            is_duplicate: answer.is_duplicate,
            source: Arc::clone(follower.or_insert_with(|| follow(shared, answer.job, now))),
        }
    };
    Ok(requests.iter().zip(answers).map(handle).collect())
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
    let runs = requests.iter().map(row_of).collect();
    let answers = add(link, requests, runs, now).await?;
    shared.database.hint(link, Hint::Runs).await?;
    Ok((answers.iter().map(|it| RunId::stored(it.id.unsigned_abs()))).collect())
}

fn follow(shared: &Shared, job: i64, since: Timestamp) -> Arc<dyn OutcomeSource> {
    Arc::new(Follower {
        outcomes: shared.outcomes.clone(),
        job,
        since,
    })
}

/// A request's run, still without its ids and time.
fn row_of(request: &RunRequest) -> RunRow {
    RunRow {
        priority: request.priority.into(),
        attempt: 1,
        data: encode_data(&request.data),
        ..RunRow::default()
    }
}

async fn add(
    link: &mut dyn Link,
    requests: &[RunRequest],
    runs: Vec<RunRow>,
    now: Timestamp,
) -> Result<Vec<Answer>> {
    let jobs = job_ids(link, requests).await?;
    let ids = link.new_ids(Counter::Runs, requests.len()).await?;
    let mut answers = Vec::from_iter(jobs.into_iter().zip(ids).map(|(job, id)| Answer {
        job,
        id,
        is_duplicate: false,
    }));
    find_duplicates(link, requests, &mut answers, now).await?;
    let new = runs
        .into_iter()
        .zip(&answers)
        .filter(|(_, it)| !it.is_duplicate);
    let runs = Vec::from_iter(new.map(|(run, answer)| RunRow {
        id: answer.id,
        job: answer.job,
        scheduled_at: now,
        ..run
    }));
    run::add(link, &runs).await?;
    Ok(answers)
}

async fn job_ids(link: &mut dyn Link, requests: &[RunRequest]) -> Result<Vec<i64>> {
    let keys = BTreeSet::from_iter(requests.iter().map(|request| request.job.as_str()));
    let find = sql("SELECT key, id FROM hostling_job WHERE key IN $1").list(keys);
    let ids: HashMap<_, _> = link.read(find, |row| (row.text(), row.int())).await?;
    let id = |request: &RunRequest| match ids.get(request.job.as_str()) {
        Some(&id) => Ok(id),
        None => Err(SchedulerError::UnknownJob(request.job.clone())),
    };
    requests.iter().map(id).collect()
}

/// Records the idempotency keys, and points the requests whose keys were known at the first runs.
async fn find_duplicates(
    link: &mut dyn Link,
    requests: &[RunRequest],
    answers: &mut [Answer],
    now: Timestamp,
) -> Result {
    // In order, so that two transactions with the same keys do not wait for each other.
    let mut firsts = BTreeMap::new();
    for (request, answer) in requests.iter().zip(&*answers) {
        if let Some(key) = &request.idempotency_key {
            firsts.entry((answer.job, key.clone())).or_insert(answer.id);
        }
    }
    let keys = Vec::from_iter(&firsts);
    // A row's new expiry less the lifetime is the present.
    const _: () = assert!(KEY_LIFETIME.as_micros() == 86_400_000_000);
    let keys = insert("hostling_key", &keys)
        .column("job_id", |(key, _)| key.0)
        .column("key", |(key, _)| key.1.as_str())
        .column("run_id", |(_, run)| **run)
        .column("expires_at", |_| later(now, KEY_LIFETIME))
        .ending(
            "ON CONFLICT (job_id, key) DO UPDATE SET
                run_id = CASE WHEN hostling_key.expires_at > excluded.expires_at - 86400000000
                    THEN hostling_key.run_id ELSE excluded.run_id END,
                expires_at = CASE WHEN hostling_key.expires_at > excluded.expires_at - 86400000000
                    THEN hostling_key.expires_at ELSE excluded.expires_at END
            RETURNING job_id, key, run_id",
        );
    for mut row in link.insert(keys).await? {
        firsts.insert((row.int(), row.text()), row.int());
    }
    for (request, answer) in requests.iter().zip(answers) {
        if let Some(key) = &request.idempotency_key {
            let first = firsts[&(answer.job, key.clone())];
            (answer.is_duplicate, answer.id) = (answer.id != first, first);
        }
    }
    Ok(())
}

pub(crate) async fn interrupt(shared: &Shared, target: Target) -> Result<usize> {
    let mut tx = shared.pool.work().await?;
    let (job, run) = match &target {
        Target::Job(key) => (Some(job::find(&mut *tx, key).await?.id), None),
        Target::Run(run) => {
            let id = run.number() as i64;
            let find = sql("SELECT job_id FROM hostling_run WHERE lane > $1 AND id = $2");
            (
                tx.ints(find.bind(lane::CLAIMED).bind(id)).await?.pop(),
                Some(id),
            )
        }
    };
    job::lock(&mut tx, job).await?;
    let own_lane = lane::CLAIMED + shared.lease.node().unwrap_or_default();
    let mark = sql(
        "UPDATE hostling_run SET interrupted = coalesce(interrupted, $1)
        WHERE lane > $2 AND lane <> $3 AND job_id = $4 AND id = coalesce($5, id) RETURNING id",
    );
    let mark = mark.bind(INTERRUPTED).bind(lane::CLAIMED).bind(own_lane);
    let elsewhere = tx.rows(mark.bind(job).bind(run)).await?.len();
    tx.hint(Hint::Anything);
    tx.commit().await?;
    let here = shared.holdings.interrupt(|run| match &target {
        Target::Job(key) => run.job().key == *key,
        Target::Run(id) => run.ticket.id == *id,
    });
    Ok(here + elsewhere)
}

pub(crate) async fn retry(shared: &Shared, run: RunId) -> Result<RunHandle> {
    let (id, unknown) = (run.number() as i64, || SchedulerError::UnknownRun(run));
    let mut tx = shared.pool.write().await?;
    let find = sql("SELECT job_id FROM hostling_failed WHERE run_id = $1");
    let job = tx.ints(find.bind(id)).await?;
    let job = job::lock(&mut tx, job).await?.into_values().next();
    let job = job.ok_or_else(unknown)?;
    let take = sql("DELETE FROM hostling_failed WHERE run_id = $1
        RETURNING record, output, priority, data");
    let mut failed = tx.row(take.bind(id)).await?.ok_or_else(unknown)?;
    let last = read_record(&job.key, &mut failed).ok_or_else(unknown)?;
    let again = RunRow {
        id,
        job: job.id,
        priority: failed.int(),
        scheduled_at: last.scheduled_at,
        attempt: 1,
        trigger_name: last.trigger.clone(),
        data: failed.maybe_text(),
        ..RunRow::default()
    };
    run::add(&mut *tx, &[again]).await?;
    tx.run(sql("DELETE FROM hostling_outcome WHERE run_id = $1").bind(id))
        .await?;
    tx.hint(Hint::Runs);
    let now = tx.now;
    tx.commit().await?;
    shared.outcomes.forget(id);
    shared.signals.raise(Want::Runs);
    (shared.runner.reporter).scheduled(&job.key, last.trigger.as_deref(), now);
    Ok(RunHandle {
        id: run,
        is_duplicate: false,
        source: follow(shared, job.id, now),
    })
}

pub(crate) async fn discard(shared: &Shared, run: RunId) -> Result {
    let mut tx = shared.pool.write().await?;
    let delete = sql("DELETE FROM hostling_failed WHERE run_id = $1 RETURNING run_id");
    let found = tx.row(delete.bind(run.number() as i64)).await?;
    found.ok_or(SchedulerError::UnknownRun(run))?;
    tx.commit().await
}
