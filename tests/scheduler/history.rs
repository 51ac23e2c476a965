use hostling::Result;
use hostling::scheduler::{JobSpec, Query, Trigger};

use crate::stage::{Stage, pass, secs};

#[tokio::test(start_paused = true)]
async fn a_job_stays_with_its_history_however_busy_another_is() -> Result {
    let mut stage = Stage::new();
    stage
        .start([
            stage.job("rare", 0),
            stage.job("busy", 0).trigger(Trigger::every(secs(1))),
        ])
        .await?;
    for _ in 0..2 {
        assert!(
            stage
                .scheduler
                .enqueue("rare")
                .await?
                .outcome()
                .await?
                .is_success()
        );
        pass(500).await;
    }
    stage.host.stop().await?;
    assert_eq!(
        stage.ticks("rare").await,
        ["2030-01-01T00:00:00Z", "2030-01-01T00:08:20Z"]
    );
    let busy = stage.ticks("busy").await;
    assert_eq!((busy.len(), &*busy[99]), (100, "2030-01-01T00:16:40Z"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn all_histories_together_are_capped_and_keep_the_end_of_long_output() -> Result {
    let mut stage = Stage::new();
    let chatty = |number: u32| {
        let job = JobSpec::new(number.to_string(), |ctx| async move {
            (0..5).for_each(|_| ctx.write_output(&"é".repeat(5000)));
            ctx.write_output("end");
            Ok(())
        });
        job.trigger(Trigger::every(secs(1)))
    };
    stage.start((0..100).map(chatty)).await?;
    pass(40).await;
    let mut bytes = 0;
    for job in stage.scheduler.jobs(Query::all()).await? {
        let history = stage.scheduler.history(job.key).await?;
        assert!(history.len() >= 10 && history[0].output.ends_with("éend"));
        assert_eq!(history[0].output.len(), 16 * 1024 - 1);
        bytes += history.iter().map(|run| run.output.len()).sum::<usize>();
    }
    assert!(bytes <= 32 << 20, "{bytes}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn memory_keeps_the_latest_thousand_failed_runs() -> Result {
    let mut stage = Stage::new();
    stage
        .start([JobSpec::new("a", |_| async {
            Err(hostling::Cancelled.into())
        })])
        .await?;
    let runs = stage.scheduler.enqueue_many(["a"; 1001]).await?;
    runs[1000].outcome().await?;
    let failed = stage.scheduler.failed_runs(Query::all()).await?;
    assert_eq!(
        (failed.len(), failed[999].last_attempt.id),
        (1000, runs[1].id())
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_job_that_keeps_failing_pushes_out_only_its_own_failed_runs() -> Result {
    let mut stage = Stage::new();
    let failing = |key| JobSpec::new(key, |_| async { anyhow::bail!("refused") });
    stage.start([failing("pay"), failing("poll")]).await?;
    for (job, count) in [("pay", 1), ("poll", 2000), ("pay", 1), ("poll", 2000)] {
        for run in stage.scheduler.enqueue_many(vec![job; count]).await? {
            run.outcome().await?;
        }
    }
    let kept = |job| stage.scheduler.failed_runs(Query::all().search(job));
    assert_eq!(
        (kept("pay").await?.len(), kept("poll").await?.len()),
        (2, 998)
    );

    stage.scheduler.remove_job("poll").await?;
    assert_eq!(stage.scheduler.overview().await?.failed_runs, 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_idempotency_key_is_forgotten_after_a_day() -> Result {
    let mut stage = Stage::new();
    stage.start([stage.job("a", 0)]).await?;
    for wait in [86_399, 1, 1] {
        stage
            .scheduler
            .enqueue(hostling::scheduler::RunRequest::new("a").idempotency_key("k"))
            .await?;
        pass(wait).await;
    }
    assert_eq!(stage.diary.take(), "a@0 a@86400");
    Ok(())
}
