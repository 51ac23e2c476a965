use hostling::scheduler::{
    JobSpec, Outcome, RunHandle, RunRequest, SchedulerError, Trigger, with_state,
};
use hostling::throttle::{Limits, Priority, Rate, Throttle};
use hostling::{Host, Result};
use tokio::sync::mpsc;

use crate::stage::{Stage, pass, secs};

#[tokio::test(start_paused = true)]
async fn a_jobs_limit_spans_its_triggers_and_drops_nothing() -> Result {
    let mut stage = Stage::new();
    let at_one = |name: &str| Trigger::after(secs(1)).name(name);
    let job = ["x", "y", "z"]
        .map(at_one)
        .into_iter()
        .fold(stage.job("a", 5), |job, it| job.trigger(it));
    stage.start([job.max_concurrency(2)]).await?;
    pass(20).await;
    assert_eq!(stage.diary.take(), "a@1 a@1 a@6");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn priority_decides_who_goes_first_under_the_schedulers_limit() -> Result {
    let mut stage = Stage::new();
    stage.scheduler.max_concurrency(1)?;
    let job = |key, after, priority| {
        stage
            .job(key, 5)
            .trigger(Trigger::after(secs(after)).priority(priority))
    };
    let jobs = [
        job("low", 1, Priority::LOW),
        job("normal", 1, Priority::NORMAL),
        job("late", 2, Priority::NORMAL),
        job("urgent", 3, Priority::HIGHEST),
    ];
    stage.start(jobs).await?;
    pass(20).await;
    assert_eq!(stage.diary.take(), "normal@1 urgent@6 late@11 low@16");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn raising_a_limit_lets_waiting_runs_start_with_the_new_code() -> Result {
    let mut stage = Stage::new();
    stage.scheduler.max_concurrency(2)?;
    stage.start([stage.job("a", 60).max_concurrency(1)]).await?;
    stage.scheduler.enqueue_many(["a"; 3]).await?;
    pass(1).await;
    let diary = stage.diary.clone();
    let new = hostling::scheduler::JobSpec::new("a", move |_| {
        diary.write("new");
        std::future::pending()
    });
    stage.scheduler.replace_job(new).await?;
    pass(1).await;
    stage.scheduler.max_concurrency(3)?;
    pass(1).await;
    assert_eq!(stage.diary.take(), "a@0 new@1 new@2");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_new_limit_counts_the_runs_that_are_running() -> Result {
    let mut stage = Stage::new();
    stage.start([stage.job("a", 10)]).await?;
    stage.scheduler.enqueue_many(["a"; 2]).await?;
    pass(1).await;
    stage
        .scheduler
        .replace_job(stage.job("a", 10).max_concurrency(1))
        .await?;
    stage.scheduler.enqueue_many(["a"; 2]).await?;
    pass(30).await;
    assert_eq!(stage.diary.take(), "a@0 a@0 a@10 a@20");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_throttle_spaces_the_real_starts_and_its_wait_is_outside_the_timeout() -> Result {
    let mut stage = Stage::new();
    stage
        .scheduler
        .register_throttle("api", Throttle::new(Limits::new().spacing(secs(10)))?)?;
    stage
        .start(["a", "b"].map(|key| stage.job(key, 1).throttle("api").timeout(secs(2))))
        .await?;
    for run in stage.scheduler.enqueue_many(["a", "b", "a"]).await? {
        assert!(run.outcome().await?.is_success());
    }
    assert_eq!(stage.diary.take(), "a@0 b@10 a@20");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn priority_holds_across_a_whole_herd() -> Result {
    let mut stage = Stage::new();
    stage.scheduler.max_concurrency(1)?;
    let job = |key: &str, priority| {
        stage
            .job(key, 5)
            .trigger(Trigger::after(secs(1)).priority(priority))
    };
    let mut jobs: Vec<_> = (0..1000)
        .map(|number| job(&number.to_string(), Priority::NORMAL))
        .collect();
    jobs.push(job("urgent", Priority::HIGH));
    stage.start(jobs).await?;
    pass(2).await;
    assert_eq!(stage.diary.take(), "urgent@1");
    assert_eq!(stage.scheduler.overview().await?.waiting, 1000);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn more_parents_than_may_lend_all_get_their_throttled_children() -> Result {
    let mut host = Host::new();
    let scheduler = host.scheduler();
    let api = Throttle::new(Limits::new().rate(Rate::per_second(100)))?;
    scheduler.register_throttle("api", api)?;
    scheduler.max_concurrency(8)?;
    let parent = JobSpec::new("parent", |ctx| async move {
        let child = RunRequest::new("child").priority(Priority::HIGHEST);
        Ok(ctx
            .scheduler()
            .enqueue(child)
            .await?
            .outcome()
            .await
            .map(drop)?)
    });
    scheduler.add_job(parent).await?;
    scheduler
        .add_job(JobSpec::new("child", |_| async { Ok(()) }).throttle("api"))
        .await?;
    host.start().await?;
    let hour = secs(3600);
    for run in scheduler.enqueue_many(vec!["parent"; 10_050]).await? {
        assert!(
            tokio::time::timeout(hour, run.outcome())
                .await??
                .is_success()
        );
    }
    Ok(())
}

/// Has a task of its own await a run that comes after this one, and meanwhile works for a minute.
fn leaves_a_task_waiting(tell: mpsc::UnboundedSender<Result<Outcome, SchedulerError>>) -> JobSpec {
    let parent = with_state(tell, |tell, ctx| async move {
        let child = RunRequest::new("child").after([ctx.run_id()]);
        let child = ctx.scheduler().enqueue(child).await?;
        tokio::spawn(async move { tell.send(child.outcome().await) });
        tokio::time::sleep(secs(60)).await;
        Ok(())
    });
    JobSpec::new("parent", parent)
}

#[tokio::test(start_paused = true)]
async fn a_task_that_a_job_leaves_waiting_is_no_deadlock_and_lifts_no_limit() -> Result {
    for (limit, seconds) in [(None, 60), (Some(1), 120)] {
        let (mut host, (tell, mut outcomes)) = (Host::new(), mpsc::unbounded_channel());
        let scheduler = host.scheduler();
        scheduler.max_concurrency(limit)?;
        scheduler.add_job(leaves_a_task_waiting(tell)).await?;
        (scheduler.add_job(JobSpec::new("child", |_| async { Ok(()) }))).await?;
        host.start().await?;
        let began = tokio::time::Instant::now();
        for run in scheduler.enqueue_many(["parent"; 2]).await? {
            run.outcome().await?;
            assert_eq!(outcomes.recv().await.unwrap()?, Outcome::Succeeded);
        }
        assert_eq!(began.elapsed().as_secs(), seconds);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn runs_that_await_waiting_runs_keep_no_slot_from_the_run_at_the_end() -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        if let Some(run) = ctx.data().get("awaits")? {
            ctx.scheduler().outcome(run).await?;
        }
        Ok(())
    });
    let mut stage = Stage::new();
    stage.start([job]).await?;
    let scheduler = &stage.scheduler;
    let awaiting = |run: &RunHandle| RunRequest::new("a").data([("awaits", run.id())]);
    let last = scheduler
        .enqueue(RunRequest::new("a").delay(secs(3)))
        .await?;
    // As many as lend their slots at once.
    let middle = scheduler
        .enqueue_many(vec![awaiting(&last); 10_000])
        .await?;
    for run in scheduler
        .enqueue_many(middle[..600].iter().map(awaiting))
        .await?
    {
        let outcome = tokio::time::timeout(secs(30), run.outcome()).await??;
        assert_eq!(outcome, Outcome::Succeeded);
    }
    Ok(())
}
