use hostling::Result;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{JobSpec, Outcome, Overlap, Query, RunRequest, StopReason, Trigger};
use hostling::throttle::{Limits, Priority, Throttle};
use tokio::sync::{mpsc, oneshot};

use super::rig::{HOUR, Rig, ms, watched};

pub async fn overlapping_ticks_are_skipped_by_default(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.trigger(Trigger::every(ms(20)))]).await?;
    let first = runs.next().await;
    let job = rig.until("a", |job| job.counts.skipped >= 2).await?;
    assert_eq!((job.running, job.waiting), (1, 0));
    assert!(runs.none_begins().await);

    // Another trigger of the job does not wait for it.
    rig.scheduler
        .add_trigger("a", Trigger::every(ms(20)).name("other").times(1))
        .await?;
    assert_eq!(runs.pass().await.trigger(), Some("other"));
    drop(first);
    assert_eq!(runs.pass().await.trigger(), Some("default"));
    Ok(())
}

pub async fn queued_ticks_run_one_after_another(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job
        .overlap(Overlap::Queue)
        .trigger(Trigger::every(ms(20)).times(3))])
        .await?;
    let mut running = runs.next().await;
    rig.until("a", |job| job.waiting == 2).await?;
    for _ in 0..2 {
        assert!(runs.none_begins().await);
        let tick = running.ctx.scheduled_at();
        drop(running);
        running = runs.next().await;
        assert!(running.ctx.scheduled_at() > tick);
    }
    Ok(())
}

pub async fn allowed_ticks_run_side_by_side(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job
        .overlap(Overlap::Allow)
        .trigger(Trigger::every(ms(20)).times(3))])
        .await?;
    let _running = [runs.next().await, runs.next().await, runs.next().await];
    assert_eq!(
        rig.until("a", |job| job.running == 3).await?.counts.skipped,
        0
    );
    Ok(())
}

pub async fn a_replacing_tick_interrupts_the_run_before_it(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job
        .overlap(Overlap::Replace)
        .trigger(Trigger::every(ms(200)))])
        .await?;
    let first = runs.next().await;
    let second = runs.next().await;
    assert_eq!(first.ctx.stop_reason(), Some(StopReason::Interrupt));
    assert!(second.ctx.scheduled_at() > first.ctx.scheduled_at());
    let replaced = rig.scheduler.history("a").await?.pop().unwrap();
    assert_eq!(
        (replaced.id, replaced.outcome),
        (first.ctx.run_id(), Outcome::Interrupted)
    );
    Ok(())
}

pub async fn a_run_that_timed_out_is_not_retried_once_it_is_replaced(rig: &mut Rig) -> Result {
    let (begun, mut runs) = mpsc::unbounded_channel();
    let stubborn = JobSpec::new("a", move |ctx| {
        let (hold, released) = oneshot::channel::<()>();
        _ = begun.send((ctx, hold));
        async move { Ok(released.await?) }
    });
    let job = (stubborn.overlap(Overlap::Replace))
        .timeout(ms(10))
        .grace(HOUR)
        .retry(Retry::times(1).backoff(Backoff::fixed(HOUR)));
    rig.start([job.trigger(Trigger::every(HOUR).initial_delay(ms(0)))])
        .await?;
    let (first, hold) = runs.recv().await.unwrap();
    first.token().cancelled().await;
    let next_tick = Trigger::every(ms(10)).times(1);
    rig.scheduler.replace_trigger("a", next_tick).await?;
    rig.until("a", |job| job.waiting == 1).await?;
    drop(hold);

    let (second, _hold) = runs.recv().await.unwrap();
    assert_ne!(second.run_id(), first.run_id());
    let failed = rig.scheduler.failed_runs(Query::all()).await?;
    assert_eq!(failed[0].last_attempt.id, first.run_id());
    Ok(())
}

pub async fn a_jobs_limit_delays_runs_by_priority(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.max_concurrency(2)]).await?;
    rig.scheduler.enqueue_many(["a"; 2]).await?;
    let (first, _second) = (runs.next().await, runs.next().await);
    for (id, priority) in [(3, Priority::LOW), (1, Priority::HIGH), (2, Priority::HIGH)] {
        rig.scheduler
            .enqueue(RunRequest::new("a").data([("id", id)]).priority(priority))
            .await?;
    }
    assert!(runs.none_begins().await);
    drop(first);
    for id in 1..=3 {
        assert_eq!(runs.pass().await.data().require::<u8>("id")?, id);
    }
    Ok(())
}

pub async fn a_timeout_is_a_failure_and_is_retried(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job
        .timeout(ms(30))
        .retry(Retry::times(1).backoff(Backoff::fixed(ms(1))))])
        .await?;
    let run = rig.scheduler.enqueue("a").await?;
    let attempts = [runs.next().await, runs.next().await];
    assert_eq!(run.outcome().await?, Outcome::TimedOut);
    assert_eq!(attempts.each_ref().map(|run| run.ctx.attempt()), [1, 2]);
    assert_eq!(attempts[1].ctx.stop_reason(), Some(StopReason::Timeout));
    Ok(())
}

pub async fn a_veto_keeps_a_run_from_starting(rig: &mut Rig) -> Result {
    let (job, runs) = watched("a");
    rig.scheduler.veto(|ctx| *ctx.job() == "a");
    rig.start([job]).await?;
    assert_eq!(
        rig.scheduler.enqueue("a").await?.outcome().await?,
        Outcome::Vetoed
    );
    assert_eq!(
        rig.scheduler.history("a").await?[0].outcome,
        Outcome::Vetoed
    );
    assert!(runs.none_begins().await);
    Ok(())
}

pub async fn jobs_share_a_named_throttle(rig: &mut Rig) -> Result {
    let throttle = Throttle::new(Limits::new().max_concurrency(1))?;
    rig.scheduler.register_throttle("api", throttle.clone())?;
    let [(a, mut runs_of_a), (b, mut runs_of_b)] = ["a", "b"].map(watched);
    rig.start([a.throttle("api"), b.throttle("api")]).await?;
    rig.scheduler.enqueue("a").await?;
    let running = runs_of_a.next().await;
    rig.scheduler.enqueue("b").await?;
    while throttle.stats().waiting == 0 {
        tokio::time::sleep(ms(10)).await;
    }
    assert!(runs_of_b.none_begins().await);
    drop(running);
    runs_of_b.pass().await;
    Ok(())
}

pub async fn a_run_that_waits_for_its_throttle_gets_its_jobs_new_handler(rig: &mut Rig) -> Result {
    let throttle = Throttle::new(Limits::new().max_concurrency(1))?;
    let scheduler = rig.scheduler.clone();
    scheduler.register_throttle("api", throttle.clone())?;
    scheduler.register_handler("old", |_| async { anyhow::bail!("the old one ran") })?;
    scheduler.register_handler("new", |_| async { Ok(()) })?;
    let job = |handler| JobSpec::for_handler("a", handler).throttle("api");
    rig.start([job("old")]).await?;
    let permit = throttle.acquire().await?;
    let run = scheduler.enqueue("a").await?;
    while throttle.stats().waiting == 0 {
        tokio::time::sleep(ms(10)).await;
    }
    scheduler.replace_job(job("new")).await?;
    drop(permit);
    assert_eq!(run.outcome().await?, Outcome::Succeeded);
    Ok(())
}
