//! The cluster's jobs, and the worker process that runs them.

use std::io;
use std::time::Duration;

use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{JobArgs, JobContext, JobSpec, Retention, Snooze, Store};
use hostling::throttle::Limits;
use hostling::{Host, Result};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::audit::{Item, Kind, witness};
use crate::ms;

/// How many runs of [`Limited`] a partition may have at once.
pub const LIMIT: u32 = 2;

macro_rules! job {
    ($name:ident, $output:ty) => {
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub Item);

        impl JobArgs for $name {
            const JOB: &'static str = stringify!($name);
            type Output = $output;
        }
    };
}

job!(Limited, u64);
job!(Gather, ());
job!(Ordered, ());
job!(Debounced, ());
job!(Delayed, ());

#[tokio::main]
pub async fn work(url: &str) -> Result {
    let mut host = Host::new();
    host.store(Store::open(url)?)?;
    let scheduler = host.scheduler();
    scheduler.retention(Retention::new().max_age(Duration::from_secs(30)));
    let jobs = [
        JobSpec::typed(|Limited(item), ctx| witness(Kind::Limited, item, limited(item, ctx)))
            .per_partition(Limits::new().max_concurrency(LIMIT)),
        JobSpec::typed(|Gather(item), ctx| witness(Kind::Gather, item, gather(item, ctx))),
        JobSpec::typed(|Ordered(item), ctx| witness(Kind::Ordered, item, flaky(item, ctx)))
            .ordered_per_partition()
            .retry(Retry::times(1).backoff(Backoff::fixed(ms(50)))),
        JobSpec::typed(|Debounced(item), _| witness(Kind::Debounced, item, pause(100))),
        JobSpec::typed(|Delayed(item), _| witness(Kind::Delayed, item, pause(1))),
    ];
    for job in jobs {
        scheduler.add_job(job).await?;
    }
    Ok(host.run().await?)
}

async fn pause(millis: u64) -> Result {
    sleep(ms(millis)).await;
    Ok(())
}

fn require(holds: bool, problem: &str) -> Result {
    if holds {
        return Ok(());
    }
    Err(io::Error::other(problem).into())
}

/// Commits a step and reports progress. One in three then snoozes, and must find its step kept.
async fn limited(item: Item, ctx: JobContext) -> Result<u64> {
    let has_snoozed = ctx.last_checkpoint::<bool>().await?.is_some();
    let step = async {
        require(!has_snoozed, "a committed step was computed again")?;
        Ok(item.number)
    };
    let number = ctx.step("number", step).await?;
    ctx.set_progress(1, 2);
    pause(40).await?;
    if number.is_multiple_of(3) && !has_snoozed {
        ctx.checkpoint(true).await?;
        return Err(Snooze::new(ms(200)).into());
    }
    Ok(number)
}

/// Its number is the sum of those of the runs that it comes after.
async fn gather(item: Item, ctx: JobContext) -> Result {
    let sum: u64 = ctx.earlier_results::<Limited>().await?.iter().sum();
    require(sum == item.number, "an earlier result is missing")
}

async fn flaky(item: Item, ctx: JobContext) -> Result {
    pause(10).await?;
    let fails = item.number.is_multiple_of(101) && ctx.attempt() == 1;
    require(!fails, "a planned failure")
}
