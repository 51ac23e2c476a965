//! Partitions, debounces and dependencies, to the millisecond.

use hostling::Result;
use hostling::anyhow::{bail, ensure};
use hostling::scheduler::{
    JobSpec, Outcome, Retention, RunRequest, RunState, Snooze, Unique, with_state,
};
use hostling::throttle::{Limits, Rate};

use crate::stage::{Stage, pass, secs};

fn of(partition: &str) -> RunRequest {
    RunRequest::new("a").partition(partition)
}

/// Writes its partition, and takes that long.
fn job(stage: &Stage, seconds: u64) -> JobSpec {
    let work = with_state(stage.diary.clone(), move |diary, ctx| async move {
        diary.write(ctx.partition().unwrap_or("-"));
        tokio::time::sleep(secs(seconds)).await;
        Ok(())
    });
    JobSpec::new("a", work)
}

#[tokio::test(start_paused = true)]
async fn a_partitions_rate_is_charged_when_a_run_really_starts() -> Result {
    let mut stage = Stage::new();
    let limits = Limits::new().rate(Rate::per_minute(6).burst(2));
    stage.start([job(&stage, 0).per_partition(limits)]).await?;
    stage.scheduler.pause("a").await?;
    (stage
        .scheduler
        .enqueue_many(["x", "x", "x", "x", "y"].map(of)))
    .await?;
    pass(100).await;
    stage.scheduler.resume("a").await?;
    pass(30).await;
    assert_eq!(stage.diary.take(), "x@100 y@100 x@100 x@110 x@120");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_snooze_holds_its_partition_for_exactly_its_time() -> Result {
    let mut stage = Stage::new();
    let work = with_state(stage.diary.clone(), |diary, ctx| async move {
        diary.write(ctx.data().require::<String>("name")?);
        if ctx.data().get("is_refused")? == Some(true)
            && ctx.last_checkpoint::<()>().await?.is_none()
        {
            ctx.checkpoint(()).await?;
            bail!(Snooze::new(secs(30)).whole_partition());
        }
        Ok(())
    });
    stage.start([JobSpec::new("a", work)]).await?;
    let named = |partition, name: &str| of(partition).data([("name", name)]);
    (stage
        .scheduler
        .enqueue(named("x", "first").data([("is_refused", true)])))
    .await?;
    pass(1).await;
    (stage
        .scheduler
        .enqueue_many([named("x", "second"), named("y", "other")]))
    .await?;
    pass(60).await;
    assert_eq!(stage.diary.take(), "first@0 other@1 first@30 second@30");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_debounce_waits_for_quiet_but_no_longer_than_its_cap() -> Result {
    let mut stage = Stage::new();
    stage.start([job(&stage, 4)]).await?;
    let edit = RunRequest::new("a").unique("doc", Unique::Replace);
    for _ in 0..8 {
        (stage
            .scheduler
            .enqueue(edit.clone().delay(secs(5)).max_wait(secs(17))))
        .await?;
        pass(3).await;
    }
    pass(60).await;
    // The edits at 18 and 21 s made a successor, since the first run had begun.
    assert_eq!(stage.diary.take(), "-@17 -@26");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_long_chain_is_cancelled_without_recursion() -> Result {
    let mut stage = Stage::new();
    stage.start([job(&stage, 0)]).await?;
    let scheduler = &stage.scheduler;
    let first = scheduler
        .enqueue(RunRequest::new("a").delay(secs(60)))
        .await?;
    let mut last = first.clone();
    for _ in 0..50_000 {
        last = scheduler
            .enqueue(RunRequest::new("a").after([last.id()]))
            .await?;
    }
    scheduler.cancel(first.id()).await?;
    assert_eq!(last.outcome().await?, Outcome::Cancelled);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_holds_a_run_or_is_needed_by_it_outlasts_every_bound() -> Result {
    let mut stage = Stage::new();
    let fails = JobSpec::new("fails", |ctx| async move {
        ensure!(ctx.data().get("is_fine")? == Some(true), "no luck");
        Ok(())
    });
    stage.scheduler.retention(Retention::new().max_runs(0));
    stage
        .start([job(&stage, 1), fails.ordered_per_partition()])
        .await?;
    let scheduler = &stage.scheduler;
    let in_order = RunRequest::new("fails").partition("p");
    let requests = [in_order.clone(), "fails".into(), "a".into(), "a".into()];
    let earlier = scheduler.enqueue_many(requests).await?;
    let ids = Vec::from_iter(earlier.iter().map(|run| run.id()));
    let behind = scheduler
        .enqueue(in_order.data([("is_fine", true)]))
        .await?;
    let dependent = scheduler
        .enqueue(RunRequest::new("a").after([ids[1], ids[2]]))
        .await?;
    scheduler.enqueue_many(vec!["fails"; 1500]).await?;
    pass(10).await;
    let kept = async |id| anyhow::Ok(scheduler.run(id).await?.map(|run| run.state));
    for (id, state) in ids
        .iter()
        .zip([RunState::Failed, RunState::Failed, RunState::Succeeded])
    {
        assert_eq!(kept(*id).await?, Some(state));
    }
    assert_eq!(kept(ids[3]).await?, None);
    let late = scheduler
        .enqueue(RunRequest::new("a").after([ids[3]]))
        .await?;
    assert_eq!(late.outcome().await?, Outcome::Succeeded);

    scheduler.cancel(dependent.id()).await?;
    assert_eq!(kept(ids[2]).await?, None);
    scheduler.discard_failed(ids[0]).await?;
    assert_eq!(behind.outcome().await?, Outcome::Succeeded);
    Ok(())
}
