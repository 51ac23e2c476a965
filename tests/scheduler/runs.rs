//! Requested runs in memory.

use hostling::jiff::SignedDuration;
use hostling::scheduler::{
    JobSpec, Outcome, Query, Retention, RunRequest, Scheduler, SchedulerError, Trigger, with_state,
};
use hostling::throttle::{Limits, Rate, Throttle};
use hostling::{Cancelled, Result};

use crate::stage::{Stage, pass, secs};

#[tokio::test(start_paused = true)]
async fn a_delay_follows_the_monotonic_clock_and_a_date_the_wall_clock() -> Result {
    let mut stage = Stage::new();
    stage
        .start(["delay", "at"].map(|key| stage.job(key, 0)))
        .await?;
    let at = RunRequest::new("at").at(stage.clock.now() + secs(100));
    let delay = RunRequest::new("delay").delay(secs(100));
    stage.scheduler.enqueue_many([at, delay]).await?;
    stage.clock.step(SignedDuration::from_secs(60));
    pass(100).await;
    assert_eq!(stage.diary.take(), "at@40 delay@100");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_bound_of_retention_drops_the_oldest_and_a_handle_keeps_its_outcome() -> Result {
    for (retention, kept) in [
        (Retention::new(), 10),
        (Retention::new().max_runs(7), 7),
        (Retention::new().max_bytes(3500), 3),
        (Retention::new().max_age(secs(3)), 2),
    ] {
        let (mut stage, mut runs) = (Stage::new(), Vec::new());
        stage.scheduler.retention(retention);
        stage.start([stage.job("a", 0)]).await?;
        for _ in 0..10 {
            let request = RunRequest::new("a").data([("text", "x".repeat(1000))]);
            runs.push(stage.scheduler.enqueue(request).await?);
            pass(1).await;
        }
        let listed = stage.scheduler.runs(Query::all()).await?;
        let newest = runs.iter().rev().take(kept).map(|run| run.id());
        assert!(listed.iter().map(|run| run.id).eq(newest), "{retention:?}");
        pass(86_400).await;
        let by_id = stage.scheduler.outcome(runs[9].id()).await;
        assert!(matches!(by_id, Err(SchedulerError::UnknownRun(_))));
        assert_eq!(runs[0].outcome().await?, Outcome::Succeeded);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn ids_do_not_come_again_after_a_restart() -> Result {
    let mut ids = Vec::new();
    for _ in 0..2 {
        let mut stage = Stage::new();
        stage.start([stage.job("a", 0)]).await?;
        let runs = stage.scheduler.enqueue_many(["a"; 100]).await?;
        ids.extend(runs.iter().map(|run| run.id()));
    }
    assert!(ids.is_sorted_by(|a, b| a < b));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn ticks_are_not_bounded_as_requests_are() -> Result {
    let mut stage = Stage::new();
    let limited = |number: u32| stage.job(&number.to_string(), 60).max_concurrency(1);
    let jobs = Vec::from_iter((0..2000).map(|it| limited(it).trigger(Trigger::after(secs(1)))));
    stage
        .start(jobs.into_iter().chain([stage.job("a", 60)]))
        .await?;
    stage.scheduler.enqueue_many(["a"; 1000]).await?;
    pass(2).await;
    assert_eq!(stage.scheduler.overview().await?.running, 2000 + 256);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_throttles_rate_holds_for_real_starts_while_places_are_short() -> Result {
    let mut stage = Stage::new();
    let throttle = Throttle::new(Limits::new().rate(Rate::new(1, secs(4))))?;
    stage.scheduler.register_throttle("api", throttle)?;
    stage.scheduler.max_concurrency(1)?;
    let jobs = [stage.job("a", 0).throttle("api"), stage.job("slow", 10)];
    stage.start(jobs).await?;
    stage.scheduler.enqueue_many(["a", "a", "a"]).await?;
    pass(1).await;
    stage.scheduler.enqueue("slow").await?;
    pass(20).await;
    assert_eq!(stage.diary.take(), "a@0 slow@1 a@11 a@15");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn beyond_ten_thousand_waiting_parents_a_place_is_lent_only_to_a_ready_child() -> Result {
    let mut stage = Stage::new();
    let parent = with_state(stage.scheduler.clone(), |scheduler, _| async move {
        let child = RunRequest::new("child").delay(secs(5));
        scheduler.enqueue(child).await?.outcome().await?;
        Ok(())
    });
    stage
        .start([JobSpec::new("parent", parent), stage.job("child", 0)])
        .await?;
    let parents = stage.scheduler.enqueue_many(vec!["parent"; 11_000]).await?;
    pass(1).await;
    assert_eq!(stage.scheduler.overview().await?.running, 10_256);
    stage.scheduler.max_concurrency(2)?;
    for parent in parents {
        assert_eq!(parent.outcome().await?, Outcome::Succeeded);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_at_most_once_run_that_is_cut_off_is_kept_as_failed() -> Result {
    let mut stage = Stage::new();
    let job = JobSpec::new("a", |ctx| async move {
        let work = std::future::pending();
        ctx.token()
            .run_until_cancelled(work)
            .await
            .ok_or(Cancelled)?
    });
    stage
        .start([job.at_most_once().trigger(Trigger::now())])
        .await?;
    stage.host.stop().await?;
    assert_eq!(stage.scheduler.failed_runs(Query::all()).await?.len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_jobs_destructor_may_call_the_scheduler() -> Result {
    struct CallsBack(Scheduler);
    impl Drop for CallsBack {
        fn drop(&mut self) {
            self.0.withdraw_job("other");
        }
    }
    let mut stage = Stage::new();
    stage.start([]).await?;
    let scheduler = &stage.scheduler;
    let job = || {
        let calls_back = CallsBack(scheduler.clone());
        JobSpec::new("a", move |_| {
            let _held = &calls_back;
            async { Ok(()) }
        })
    };
    assert!(scheduler.replace_job(job()).await.is_err());
    scheduler.add_job(job()).await?;
    assert!(scheduler.add_job(job()).await.is_err());
    scheduler.replace_job(job()).await?;
    scheduler.add_job(stage.job("other", 0)).await?;
    scheduler.remove_job("a").await?;
    assert_eq!(scheduler.jobs(Query::all()).await?, []);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_retried_run_has_the_same_data_and_a_new_outcome() -> Result {
    const SEVENTH: f64 = 632.0 / 7.0;
    let mut stage = Stage::new();
    let job = JobSpec::new("a", |ctx| async move {
        anyhow::ensure!(ctx.data().require::<f64>("x")? == SEVENTH);
        let is_retry = ctx.data().get::<bool>("tried")?.is_some();
        ctx.save("tried", true)?;
        anyhow::ensure!(is_retry);
        Ok(())
    });
    stage.start([job]).await?;
    let request = RunRequest::new("a")
        .data([("x", SEVENTH)])
        .idempotency_key("key");
    let first = stage.scheduler.enqueue(request.clone()).await?;
    assert!(first.outcome().await?.is_failure());
    stage.scheduler.retry_failed(first.id()).await?;
    assert_eq!(first.outcome().await?, Outcome::Succeeded);
    let duplicate = stage.scheduler.enqueue(request).await?;
    assert_eq!(duplicate.outcome().await?, Outcome::Succeeded);
    Ok(())
}
