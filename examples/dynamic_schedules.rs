//! Schedules that are added and removed while the host runs. Stop it with Ctrl-C.

use std::time::Duration;

use hostling::cron::presets::EVERY_5_SECONDS;
use hostling::scheduler::{JobContext, JobSpec, Query, Scheduler, Trigger, with_state};
use hostling::{CronService, Host, IntervalService, Result, TimeoutService};

#[tokio::main]
async fn main() -> Result {
    let mut host = Host::new();
    let scheduler = host.scheduler();
    let seconds = Duration::from_secs;

    host.add_hosted_service(IntervalService::new("interval", seconds(5), announce));
    host.add_hosted_service(TimeoutService::new("timeout", seconds(10), announce));
    host.add_hosted_service(CronService::new("cron", EVERY_5_SECONDS, announce)?);

    let add = with_state(scheduler.clone(), add_interval);
    host.add_hosted_service(TimeoutService::new("add", Duration::ZERO, add));
    let delete = with_state(scheduler, delete_two);
    host.add_hosted_service(TimeoutService::new("delete", seconds(20), delete));

    Ok(host.run().await?)
}

async fn announce(ctx: JobContext) -> Result {
    println!("{} fired at {:.0}", ctx.job(), ctx.scheduled_at());
    Ok(())
}

async fn add_interval(scheduler: Scheduler, _: JobContext) -> Result {
    let every_4_seconds = Trigger::every(Duration::from_secs(4));
    scheduler
        .add_job(JobSpec::new("dynamic", announce).trigger(every_4_seconds))
        .await?;
    println!("added dynamic");
    Ok(())
}

async fn delete_two(scheduler: Scheduler, _: JobContext) -> Result {
    scheduler.remove_job("dynamic").await?;
    scheduler.remove_job("cron").await?;
    let left: Vec<_> = scheduler
        .jobs(Query::all())
        .await?
        .into_iter()
        .map(|job| job.key)
        .collect();
    println!("deleted dynamic and cron, leaving {left:?}");
    Ok(())
}
