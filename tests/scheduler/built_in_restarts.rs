//! What a built-in service's job keeps while the service is stopped.

use hostling::anyhow::ensure;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{JobContext, Outcome, Query, Trigger};
use hostling::{
    Cancelled, CronService, Host, IntervalService, Result, Strategy, Supervisor, factory,
};

use crate::stage::{Stage, pass, secs};

async fn count_and_fail(ctx: JobContext) -> Result {
    let count = ctx.data().get::<u32>("count")?.unwrap_or(0);
    ctx.save("count", count + 1)?;
    hostling::anyhow::bail!("no luck")
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_the_pause_saved_data_history_failed_runs_and_added_triggers() -> Result {
    for is_supervised in [false, true] {
        let mut stage = Stage::new();
        let make = || IntervalService::new("a", secs(5), count_and_fail);
        if is_supervised {
            let mut supervisor = Supervisor::new("it", Strategy::OneForAll);
            supervisor.add_hosted_service(factory(make)).name("renamed");
            stage.host.add_hosted_service(supervisor);
        } else {
            stage.host.add_hosted_service(make()).name("it");
        }
        stage.start([]).await?;
        let scheduler = &stage.scheduler;
        let added = Trigger::every(secs(1000)).name("added");
        scheduler.add_trigger("a", added).await?;
        pass(11).await;
        scheduler.pause("a").await?;

        for _ in 0..2 {
            stage.host.services().restart("it").await?;
            pass(20).await;
        }
        let job = scheduler.job("a").await?.unwrap();
        assert!(job.paused && !job.orphaned);
        assert_eq!((job.triggers, job.data.require::<u32>("count")?), (2, 2));
        assert_eq!(scheduler.history("a").await?.len(), 2);
        assert_eq!(scheduler.failed_runs(Query::all()).await?.len(), 2);

        stage.host.services().remove("it").await?;
        assert!(scheduler.job("a").await?.is_none());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cron_tick_that_falls_in_a_restart_is_made_up_once() -> Result {
    let mut stage = Stage::new();
    let service = CronService::new("a", "*/10 * * * * *", stage.diary.work(0))?;
    stage.host.add_hosted_service(service);
    stage.start([]).await?;
    pass(11).await;
    stage.host.services().stop("a").await?;
    pass(24).await;
    assert!(stage.scheduler.job("a").await?.unwrap().orphaned);
    stage.host.services().restart("a").await?;
    pass(5).await;
    assert_eq!(stage.diary.take(), "a@10 a@35 a@40");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn waiting_and_new_requests_wait_for_the_restart() -> Result {
    let mut stage = Stage::new();
    let service = IntervalService::new("a", secs(1000), stage.diary.work(2));
    let service = service.job(|job| job.max_concurrency(1));
    stage.host.add_hosted_service(service);
    stage.start([]).await?;
    let mut runs = stage.scheduler.enqueue_many(["a"; 3]).await?;
    pass(1).await;
    stage.host.services().stop("a").await?;
    runs.push(stage.scheduler.enqueue("a").await?);
    pass(8).await;
    stage.host.services().restart("a").await?;
    for run in runs {
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
    }
    assert_eq!(stage.diary.take(), "a@0 a@10 a@12 a@14");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_that_gives_up_is_repeated_unless_at_most_once() -> Result {
    for (at_most_once, expected) in [(false, "a@10 a@11"), (true, "a@10")] {
        let mut stage = Stage::new();
        let diary = stage.diary.clone();
        let service = IntervalService::new("a", secs(10), move |ctx| {
            diary.write(ctx.job());
            async move {
                ctx.token().cancelled().await;
                Err(Cancelled.into())
            }
        });
        let service = service.job(|job| {
            if at_most_once {
                job.at_most_once()
            } else {
                job
            }
        });
        stage.host.add_hosted_service(service);
        stage.start([]).await?;
        pass(11).await;
        stage.host.services().restart("a").await?;
        pass(5).await;
        assert_eq!(stage.diary.take(), expected);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_for_the_restart() -> Result {
    let mut stage = Stage::new();
    let diary = stage.diary.clone();
    let service = IntervalService::new("a", secs(10), move |ctx| {
        diary.write(ctx.attempt());
        async move {
            ensure!(ctx.attempt() > 1);
            Ok(())
        }
    });
    let retry = Retry::times(1).backoff(Backoff::exponential(secs(3), secs(3)));
    let service = service.job(|job| job.retry(retry));
    stage.host.add_hosted_service(service);
    stage.start([]).await?;
    pass(11).await;
    stage.host.services().stop("a").await?;
    pass(20).await;
    stage.host.services().restart("a").await?;
    pass(10).await;
    assert_eq!(stage.diary.take(), "1@10 2@31 1@41");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn waiting_runs_are_cancelled_by_removal_and_by_shutdown() -> Result {
    let mut stage = Stage::new();
    let services = stage.host.services();
    stage.start([]).await?;
    for name in ["removed", "left"] {
        let service = IntervalService::new(name, secs(5), stage.diary.work(0));
        services.add(service).await?;
        services.stop(name).await?;
    }
    let runs = stage.scheduler.enqueue_many(["removed", "left"]).await?;
    services.remove("removed").await?;
    assert_eq!(runs[0].outcome().await?, Outcome::Cancelled);
    stage.host.stop().await?;
    assert_eq!(runs[1].outcome().await?, Outcome::Cancelled);
    assert_eq!(stage.diary.take(), "");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_request_is_lost_to_restarts_on_other_threads() -> Result {
    let _watchdog = crate::watchdog::start();
    let mut host = Host::new();
    let service = IntervalService::new("a", secs(1000), |_| async {
        tokio::task::yield_now().await;
        Ok(())
    });
    host.add_hosted_service(service.job(|job| job.max_concurrency(1)));
    host.start().await?;
    for _ in 0..10 {
        let runs = host.scheduler().enqueue_many(["a"; 1000]).await?;
        for _ in 0..20 {
            host.services().restart("a").await?;
        }
        for run in runs {
            assert_eq!(run.outcome().await?, Outcome::Succeeded);
        }
    }
    Ok(host.stop().await?)
}
