//! Requests that make no second run while one waits.

use hostling::Result;
use hostling::jiff::Timestamp;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{JobSpec, Query, RunRequest, RunState, SchedulerError, Unique};

use super::rig::{HOUR, Rig, idle, watched};

pub fn version(mode: Unique, version: u32) -> RunRequest {
    let request = RunRequest::new("a").data([("version", version)]);
    request.unique("doc", mode)
}

pub async fn a_waiting_run_is_skipped_or_replaced_and_the_newest_wins(rig: &mut Rig) -> Result {
    rig.start([idle("a"), idle("b")]).await?;
    let scheduler = &rig.scheduler;
    let first = scheduler
        .enqueue(version(Unique::Skip, 1).delay(HOUR))
        .await?;
    let skipped = scheduler.enqueue(version(Unique::Skip, 2)).await?;
    assert!(skipped.is_duplicate() && !first.is_duplicate());
    let waiting = rig.run(skipped.id()).await?;
    assert_eq!(
        (waiting.id, waiting.data.require("version")?),
        (first.id(), 1)
    );

    let large = version(Unique::Replace, 3).data([("text", "x".repeat(2000))]);
    scheduler.enqueue(large.delay(HOUR)).await?;
    let newer = [4, 5].map(|it| version(Unique::Replace, it).delay(2 * HOUR));
    for run in scheduler.enqueue_many(newer).await? {
        assert_eq!((run.id(), run.is_duplicate()), (first.id(), true));
    }
    let replaced = rig.run(first.id()).await?;
    assert_eq!(replaced.data.to_string(), r#"{"version":5}"#);
    assert!(replaced.due_at.unwrap() > Timestamp::now() + HOUR);
    assert_eq!(scheduler.job("a").await?.unwrap().waiting, 1);

    let of_another_job = RunRequest::new("b").unique("doc", Unique::Skip);
    assert!(!scheduler.enqueue(of_another_job).await?.is_duplicate());
    let capped = version(Unique::Replace, 6)
        .delay(HOUR)
        .max_wait(HOUR / 3_600_000);
    scheduler.enqueue(capped).await?.outcome().await?;
    assert_eq!(
        rig.run(first.id()).await?.data.require::<u32>("version")?,
        6
    );
    assert!(
        !scheduler
            .enqueue(version(Unique::Skip, 7))
            .await?
            .is_duplicate()
    );
    Ok(())
}

pub async fn a_change_during_a_run_makes_one_successor(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job]).await?;
    for (mode, expected) in [(Unique::Skip, 2), (Unique::Replace, 3)] {
        rig.scheduler.enqueue(version(mode, 1)).await?;
        let running = runs.next().await;
        let successor = rig.scheduler.enqueue(version(mode, 2)).await?;
        assert_eq!(
            rig.scheduler.enqueue(version(mode, 3)).await?.id(),
            successor.id()
        );
        let blocked = rig.run(successor.id()).await?;
        assert_eq!(blocked.state, RunState::Blocked);
        assert_eq!(blocked.after, [running.ctx.run_id()]);
        assert!(!running.ctx.token().is_cancelled());

        rig.scheduler.cancel(running.ctx.run_id()).await?;
        assert_eq!(
            runs.pass().await.data().require::<u32>("version")?,
            expected
        );
        successor.outcome().await?;
    }
    Ok(())
}

pub async fn a_change_between_attempts_waits_for_the_last(rig: &mut Rig) -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        anyhow::ensure!(ctx.data().require::<u32>("version")? > 1, "no luck");
        Ok(())
    });
    rig.start([job.retry(Retry::times(1).backoff(Backoff::fixed(HOUR)))])
        .await?;
    let first = rig.scheduler.enqueue(version(Unique::Replace, 1)).await?;
    rig.until_run(first.id(), RunState::Scheduled).await?;
    let given_up = rig.scheduler.enqueue(version(Unique::Replace, 2)).await?;
    rig.scheduler.cancel(given_up.id()).await?;
    let successor = rig.scheduler.enqueue(version(Unique::Replace, 3)).await?;
    assert_eq!(rig.run(successor.id()).await?.after, [first.id()]);
    rig.scheduler.force(first.id()).await?;
    assert!(successor.outcome().await?.is_success());
    assert_eq!(rig.run(first.id()).await?.state, RunState::Failed);
    Ok(())
}

pub async fn a_failed_run_is_not_retried_beside_another_with_its_key(rig: &mut Rig) -> Result {
    let job = JobSpec::new("a", |_| async { anyhow::bail!("no luck") });
    rig.start([job.ordered_per_partition()]).await?;
    let (scheduler, mut failed) = (&rig.scheduler, Vec::new());
    for partition in ["p", "q"] {
        let run = version(Unique::Skip, 1).partition(partition);
        let run = scheduler.enqueue(run).await?;
        run.outcome().await?;
        failed.push(run.id());
    }
    scheduler.pause("a").await?;
    // It waits for the failed run of its partition, which may therefore be retried.
    let next = version(Unique::Skip, 2).partition("q");
    let next = scheduler.enqueue(next).await?.id();
    let refusal = scheduler.retry_failed(failed[0]).await.unwrap_err();
    assert!(matches!(refusal, SchedulerError::KeyInUse(_, other) if other == next));
    scheduler.retry_failed(failed[1]).await?;

    scheduler.cancel(next).await?;
    scheduler.resume("a").await?;
    rig.until_run(failed[1], RunState::Failed).await?;
    scheduler.pause("a").await?;
    assert_eq!(scheduler.retry_all(Query::all()).await?, 1);
    assert_eq!(rig.run(failed[0]).await?.state, RunState::Ready);

    scheduler.cancel(failed[0]).await?;
    let needs_it = version(Unique::Skip, 3).after([failed[1]]);
    scheduler.enqueue(needs_it).await?;
    scheduler.retry_failed(failed[1]).await?;
    Ok(())
}

pub async fn a_replaced_run_keeps_its_place_in_an_ordered_partition(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.ordered_per_partition()]).await?;
    let requests = [
        version(Unique::Replace, 1).delay(HOUR),
        RunRequest::new("a").data([("version", 2)]),
    ];
    rig.scheduler
        .enqueue_many(requests.map(|it| it.partition("p")))
        .await?;
    rig.scheduler
        .enqueue(version(Unique::Replace, 3).partition("p"))
        .await?;
    for expected in [3, 2] {
        assert_eq!(
            runs.pass().await.data().require::<u32>("version")?,
            expected
        );
    }
    Ok(())
}

pub async fn an_idempotency_key_remembers_the_run_that_it_was_merged_into(rig: &mut Rig) -> Result {
    rig.scheduler.add_job(idle("a")).await?;
    let first = rig.scheduler.enqueue(version(Unique::Replace, 1)).await?;
    let keyed = |number| version(Unique::Replace, number).idempotency_key("event-9");
    rig.scheduler.enqueue_many([keyed(2), keyed(3)]).await?;
    rig.start([]).await?;
    first.outcome().await?;
    assert_eq!(rig.scheduler.enqueue(keyed(4)).await?.id(), first.id());
    let runs = rig.scheduler.runs(Query::all()).await?;
    assert_eq!((runs.len(), runs[0].data.require("version")?), (1, 2));
    Ok(())
}

pub async fn keyed_batches_in_any_order_lose_no_change_while_runs_end(rig: &mut Rig) -> Result {
    rig.start([idle("a")]).await?;
    let caller = async |seed| {
        let (mut keys, mut random) = (Vec::from_iter(0..20), fastrand::Rng::with_seed(seed));
        for _ in 0..10 {
            random.shuffle(&mut keys);
            let request = |key| RunRequest::new("a").unique(key, Unique::Replace);
            let asked_at = Timestamp::now();
            let runs = rig.scheduler.enqueue_many(keys.iter().map(request)).await?;
            runs[0].outcome().await?;
            assert!(rig.run(runs[0].id()).await?.attempts[0].started_at >= asked_at);
        }
        anyhow::Ok(())
    };
    tokio::try_join!(caller(1), caller(2), caller(3), caller(4))?;
    rig.until("a", |job| job.waiting + job.running == 0).await?;
    Ok(())
}
