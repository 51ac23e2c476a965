use std::sync::Arc;

use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{
    JobSpec, Outcome, Overlap, SchedulerError, StopReason, Trigger, with_state,
};
use hostling::{Cancelled, IntervalService, Result};

use crate::built_ins::Slow;
use crate::stage::{Stage, pass, secs, settle};

#[tokio::test(start_paused = true)]
async fn no_run_begins_after_shutdown_has_and_those_in_flight_end_before_any_service_stops()
-> Result {
    let mut stage = Stage::new();
    stage.host.add_hosted_service(IntervalService::new(
        "built-in",
        secs(13),
        stage.diary.work(0),
    ));
    stage.host.add_hosted_service(Slow(stage.diary.clone()));
    stage.start([]).await?;
    let added_late = stage
        .job("a", 8)
        .overlap(Overlap::Queue)
        .trigger(Trigger::every(secs(1)));
    stage.scheduler.add_job(added_late).await?;
    pass(2).await;
    stage.host.stop().await?;
    pass(60).await;
    assert_eq!(stage.diary.take(), "a@11 stop@19");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_built_ins_stop_waits_for_its_run() -> Result {
    let mut stage = Stage::new();
    stage.host.add_hosted_service(Slow(stage.diary.clone()));
    stage
        .host
        .add_hosted_service(IntervalService::new("a", secs(1), stage.diary.work(24)));
    stage.start([]).await?;
    pass(1).await;
    stage.host.stop().await?;
    assert_eq!(stage.diary.take(), "a@11 stop@35");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_is_told_at_once_and_may_give_up() -> Result {
    let mut stage = Stage::new();
    let job = JobSpec::new("a", |ctx| async move {
        ctx.token().cancelled().await;
        assert_eq!(ctx.stop_reason(), Some(StopReason::Shutdown));
        assert_eq!(ctx.deadline(), Some(tokio::time::Instant::now() + secs(20)));
        Err(Cancelled.into())
    });
    stage.start([job.trigger(Trigger::now())]).await?;
    stage.host.stop().await?;
    assert_eq!(
        stage.scheduler.history("a").await?[0].outcome,
        Outcome::Cancelled
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_is_cut_off_at_four_fifths_of_the_deadline_and_named() -> Result {
    let mut stage = Stage::new();
    stage.host.add_hosted_service(Slow(stage.diary.clone()));
    stage
        .start([stage.job("stuck", 999).trigger(Trigger::now())])
        .await?;
    let error = format!("{:?}", stage.host.stop().await.unwrap_err());
    assert!(
        error.contains(r#"cut off 1 run(s) of ["stuck"]"#),
        "{error}"
    );
    assert_eq!(stage.diary.take(), "stuck@10 stop@30");
    assert_eq!(
        stage.scheduler.history("stuck").await?[0].outcome,
        Outcome::Cancelled
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_built_ins_run_is_cut_off_at_its_deadline_and_named() -> Result {
    let mut stage = Stage::new();
    let stuck = IntervalService::new("stuck", secs(1), stage.diary.work(999));
    stage.host.add_hosted_service(stuck).stop_timeout(secs(3));
    stage.start([]).await?;
    pass(1).await;
    let error = stage.host.stop().await.unwrap_err();
    assert!(error.to_string().contains("stuck"), "{error}");
    assert_eq!(stage.scheduler.history("stuck").await?[0].duration, secs(3));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn waiting_runs_are_cancelled_at_once_and_new_requests_refused() -> Result {
    let mut stage = Stage::new();
    let failing = JobSpec::new("failing", |_| async { anyhow::bail!("no") })
        .retry(Retry::times(1).backoff(Backoff::fixed(secs(600))));
    stage
        .start([stage.job("a", 10).max_concurrency(1), failing])
        .await?;
    let runs = stage.scheduler.enqueue_many(["a", "failing", "a"]).await?;
    pass(1).await;
    stage.host.lifetime().stop();
    assert!(matches!(
        stage.scheduler.enqueue("a").await,
        Err(SchedulerError::ShutDown)
    ));
    for run in runs.iter().rev() {
        stage.diary.write(run.outcome().await?);
    }
    assert_eq!(
        stage.diary.take(),
        "a@0 cancelled@1 cancelled@1 succeeded@10"
    );
    Ok(stage.host.stop().await?)
}

#[tokio::test(start_paused = true)]
async fn dropping_a_host_leaves_no_task_and_frees_jobs_that_hold_its_scheduler() -> Result {
    let mut stage = Stage::new();
    let alive = Arc::new(());
    let state = (stage.scheduler.clone(), alive.clone());
    let job = JobSpec::new(
        "a",
        with_state(state, |state, _| async move {
            let _state = state;
            std::future::pending().await
        }),
    );
    stage
        .start([job.max_concurrency(1).trigger(Trigger::every(secs(1)))])
        .await?;
    let runs = stage.scheduler.enqueue_many(["a"; 2]).await?;
    pass(2).await;
    drop(stage);
    settle().await;
    assert_eq!(
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks(),
        0
    );
    assert_eq!(Arc::strong_count(&alive), 1);
    for run in runs {
        assert_eq!(run.outcome().await?, Outcome::Cancelled);
    }
    Ok(())
}
