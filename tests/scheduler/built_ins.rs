use std::time::Duration;

use hostling::cron::parse_zone;
use hostling::scheduler::{Query, Trigger};
use hostling::{
    CancellationToken, CronService, Host, HostedService, IntervalService, Result, TimeoutService,
    async_trait,
};

use crate::stage::{Diary, Stage, pass, secs};

/// Takes ten seconds to start.
pub struct Slow(pub Diary);

#[async_trait]
impl HostedService for Slow {
    async fn start(&mut self, _: CancellationToken) -> Result {
        tokio::time::sleep(secs(10)).await;
        Ok(())
    }

    async fn stop(&mut self, _: CancellationToken) -> Result {
        self.0.write("stop");
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn each_kind_fires_on_its_schedule_and_is_in_the_registry() -> Result {
    let mut stage = Stage::new();
    let work = || stage.diary.work(0);
    let cron = CronService::new("cron", "7 0 1 * * *", work())?.timezone(parse_zone("+01:00")?);
    stage.host.add_hosted_service(cron);
    stage
        .host
        .add_hosted_service(IntervalService::new("interval", secs(4), work()));
    stage
        .host
        .add_hosted_service(TimeoutService::new("timeout", secs(5), work()));
    stage.start([]).await?;
    pass(12).await;
    assert_eq!(
        stage.diary.take(),
        "interval@4 timeout@5 cron@7 interval@8 interval@12"
    );
    let jobs = stage.scheduler.jobs(Query::all()).await?;
    assert_eq!(
        jobs.iter()
            .map(|job| job.counts.succeeded)
            .collect::<Vec<_>>(),
        [1, 3, 1]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_interval_is_fixed_rate_or_fixed_delay_from_a_first_time_of_choice() -> Result {
    type Setting = fn(IntervalService) -> IntervalService;
    let cases: [(Setting, _); 5] = [
        (|it| it, "a@5 a@10 a@15"),
        (|it| it.initial_delay(Duration::ZERO), "a@0 a@5 a@10 a@15"),
        (|it| it.initial_delay(secs(7)), "a@7 a@12"),
        (|it| it.fixed_delay(), "a@5 a@12"),
        (
            |it| it.initial_delay(Duration::ZERO).fixed_delay(),
            "a@0 a@7 a@14",
        ),
    ];
    for (setting, expected) in cases {
        let mut stage = Stage::new();
        let service = IntervalService::new("a", secs(5), stage.diary.work(2));
        stage.host.add_hosted_service(setting(service));
        stage.start([]).await?;
        pass(15).await;
        assert_eq!(stage.diary.take(), expected);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn intervals_follow_paused_time_with_no_set_up() -> Result {
    let diary = Stage::new().diary;
    let mut host = Host::new();
    host.add_hosted_service(IntervalService::new("a", secs(3600), diary.work(0)));
    host.run_until(pass(7200)).await?;
    assert_eq!(diary.take(), "a@3600 a@7200");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_built_in_fires_from_its_own_start_and_other_jobs_from_the_hosts() -> Result {
    let mut stage = Stage::new();
    stage
        .host
        .add_hosted_service(IntervalService::new("before", secs(6), stage.diary.work(0)));
    stage.host.add_hosted_service(Slow(stage.diary.clone()));
    stage
        .host
        .add_hosted_service(TimeoutService::new("after", secs(1), stage.diary.work(0)));
    let jobs = [
        stage.job("now", 0).trigger(Trigger::now()),
        stage.job("every", 0).trigger(Trigger::every(secs(3))),
    ];
    stage.start(jobs).await?;
    pass(3).await;
    assert_eq!(
        stage.diary.take(),
        "before@6 now@10 after@11 before@12 every@13"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_zero_interval_is_refused_before_any_service_starts() {
    let mut stage = Stage::new();
    stage.host.add_hosted_service(Slow(stage.diary.clone()));
    stage.host.add_hosted_service(IntervalService::new(
        "spin",
        Duration::ZERO,
        stage.diary.work(0),
    ));
    let error = format!("{:?}", stage.host.start().await.unwrap_err());
    assert!(
        error.contains("spin") && error.contains("at least 1ms"),
        "{error}"
    );
    assert_eq!(stage.diary.take(), "");
}

#[tokio::test(start_paused = true)]
async fn a_built_in_that_is_stopped_by_name_finishes_its_run_and_fires_no_more() -> Result {
    let mut stage = Stage::new();
    stage
        .host
        .add_hosted_service(IntervalService::new("a", secs(5), stage.diary.work(3)));
    stage.start([]).await?;
    pass(6).await;
    stage.host.services().stop("a").await?;
    stage.diary.write("stopped");
    pass(20).await;
    stage.host.services().restart("a").await?;
    pass(5).await;
    assert_eq!(stage.diary.take(), "a@5 stopped@8 a@33");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_built_in_can_be_added_to_a_running_host_that_had_no_scheduler() -> Result {
    let diary = Stage::new().diary;
    let mut host = Host::new();
    host.start().await?;
    host.add_hosted_service(IntervalService::new("a", secs(5), diary.work(0)));
    let job = hostling::scheduler::JobSpec::new("b", diary.work(0));
    host.scheduler()
        .add_job(job.trigger(Trigger::after(secs(7))))
        .await?;
    pass(10).await;
    assert_eq!(diary.take(), "a@5 b@7 a@10");
    Ok(host.stop().await?)
}
