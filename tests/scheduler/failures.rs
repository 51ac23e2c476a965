use std::future::pending;

use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{JobContext, JobSpec, Outcome, Overlap, StopReason, Trigger};
use hostling::{Cancelled, Result};

use crate::stage::{Stage, pass, secs};

#[tokio::test(start_paused = true)]
async fn a_panicking_job_leaves_the_healthy_ones_and_its_own_schedule_alone() -> Result {
    let mut stage = Stage::new();
    let jobs = [
        JobSpec::new("at once", |_| -> std::future::Ready<Result> {
            panic!("boom")
        }),
        stage.job("healthy", 0),
        JobSpec::new("later", |_| async {
            tokio::task::yield_now().await;
            panic!("boom")
        }),
    ];
    stage
        .start(jobs.map(|job| job.trigger(Trigger::every(secs(1)))))
        .await?;
    pass(2).await;
    assert_eq!(stage.diary.take(), "healthy@1 healthy@2");
    for job in ["at once", "later"] {
        let recent = stage.scheduler.job(job).await?.unwrap().recent;
        assert_eq!(recent, vec![Outcome::Failed("panicked: boom".into()); 2]);
    }
    Ok(stage.host.stop().await?)
}

#[tokio::test(start_paused = true)]
async fn every_way_out_of_a_run_releases_its_trigger_and_its_limits() -> Result {
    struct PanicsWhenDropped;
    impl Drop for PanicsWhenDropped {
        fn drop(&mut self) {
            panic!("boom");
        }
    }
    async fn leave(ctx: JobContext) -> Result {
        match ctx.job().as_str() {
            "error" => anyhow::bail!("no"),
            "cancelled" => Err(Cancelled.into()),
            "panic" => panic!("boom"),
            "drop" => {
                let _guard = PanicsWhenDropped;
                pending().await
            }
            _ => pending().await,
        }
    }
    for key in [
        "error",
        "cancelled",
        "panic",
        "drop",
        "hang",
        "veto",
        "veto panic",
        "interrupt",
    ] {
        for trigger in [Trigger::every(secs(10)), Trigger::fixed_delay(secs(10))] {
            let mut stage = Stage::new();
            stage.scheduler.max_concurrency(1)?;
            stage.scheduler.veto(|ctx| {
                assert_ne!(*ctx.job(), "veto panic");
                *ctx.job() == "veto"
            });
            let job = JobSpec::new(key, leave)
                .max_concurrency(1)
                .timeout(secs(2))
                .grace(secs(1));
            stage.start([job.trigger(trigger)]).await?;
            pass(11).await;
            if key == "interrupt" {
                assert_eq!(stage.scheduler.interrupt_job(key).await?, 1);
            }
            pass(17).await;
            let job = stage.scheduler.job(key).await?.unwrap();
            assert_eq!(
                (
                    job.recent.len(),
                    job.running,
                    job.waiting,
                    job.counts.skipped
                ),
                (2, 0, 0, 0),
                "{key}"
            );
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_timeout_fires_the_token_and_the_run_is_dropped_after_its_grace() -> Result {
    let mut stage = Stage::new();
    let diary = stage.diary.clone();
    let job = JobSpec::new("a", move |ctx| {
        let diary = diary.clone();
        async move {
            assert_eq!((ctx.stop_reason(), ctx.deadline()), (None, None));
            ctx.interrupted().await;
            assert!(ctx.token().is_cancelled() && ctx.stop_reason() == Some(StopReason::Timeout));
            diary.write(format!(
                "{:?} left",
                ctx.deadline().unwrap() - tokio::time::Instant::now()
            ));
            pending().await
        }
    });
    stage.start([job.timeout(secs(3))]).await?;
    assert_eq!(
        stage.scheduler.enqueue("a").await?.outcome().await?,
        Outcome::TimedOut
    );
    stage.diary.write("ended");
    assert_eq!(stage.diary.take(), "10s left@3 ended@13");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_and_hold_no_place_meanwhile() -> Result {
    let mut stage = Stage::new();
    stage.scheduler.max_concurrency(1)?;
    let diary = stage.diary.clone();
    let failing = JobSpec::new("failing", move |ctx| {
        diary.write(ctx.attempt());
        async { anyhow::bail!("no") }
    });
    let retry = Retry::times(4).backoff(Backoff::exponential(secs(1), secs(5)));
    let other = stage.job("other", 0).trigger(Trigger::after(secs(5)));
    stage
        .start([failing.retry(retry).trigger(Trigger::now()), other])
        .await?;
    pass(100).await;
    assert_eq!(stage.diary.take(), "1@0 2@1 3@3 other@5 4@7 5@12");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_replacing_tick_does_not_wait_for_a_retry() -> Result {
    let mut stage = Stage::new();
    let diary = stage.diary.clone();
    let job = JobSpec::new("a", move |ctx| {
        diary.write(ctx.attempt());
        async { anyhow::bail!("no") }
    });
    let job = job
        .overlap(Overlap::Replace)
        .retry(Retry::times(1).backoff(Backoff::fixed(secs(15))));
    stage
        .start([job.trigger(Trigger::every(secs(10)).times(2))])
        .await?;
    pass(100).await;
    assert_eq!(stage.diary.take(), "1@10 1@20 2@35");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn removing_a_job_ends_its_wait_for_a_retry() -> Result {
    let mut stage = Stage::new();
    let job = JobSpec::new("a", |_| async { anyhow::bail!("no") });
    stage
        .start([job.retry(Retry::times(1).backoff(Backoff::fixed(secs(600))))])
        .await?;
    let run = stage.scheduler.enqueue("a").await?;
    pass(1).await;
    stage.scheduler.remove_job("a").await?;
    stage.diary.write(run.outcome().await?);
    assert_eq!(stage.diary.take(), "cancelled@1");
    assert_eq!(stage.scheduler.overview().await?.waiting, 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_not_begun_goes_with_its_job() -> Result {
    let mut stage = Stage::new();
    stage.start([stage.job("a", 0)]).await?;
    let run = stage.scheduler.enqueue("a").await?;
    stage.scheduler.remove_job("a").await?;
    assert_eq!(run.outcome().await?, Outcome::Cancelled);
    assert_eq!(stage.diary.take(), "");
    Ok(())
}
