//! A shop's background work, some of it failing, with a dashboard to look at it.
//!
//! `cargo run -p hostling-dashboard --example shop -- [CUSTOMERS]` adds a job for each customer.
//! The log names the file that holds the token.

use std::time::Duration;

use anyhow::{Context, bail};
use hostling::scheduler::{JobContext, JobSpec, RunRequest, Scheduler, Trigger};
use hostling::throttle::{Limits, Rate, Throttle};
use hostling::{Cancelled, CheckOutcome, Host, Restart, Result, factory, service_fn};
use hostling_dashboard::Dashboard;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::main]
async fn main() -> Result {
    let customers = std::env::args().nth(1).map_or(Ok(0), |count| count.parse());
    let customers = customers.context("CUSTOMERS must be a number")?;

    let mut host = Host::new();
    host.add_hosted_service(Dashboard::new("127.0.0.1:9190"));
    add_services(&mut host);
    add_jobs(&host.scheduler(), customers).await?;
    Ok(host.run().await?)
}

fn add_services(host: &mut Host) {
    host.add_hosted_service(service_fn("order-consumer", |token| async move {
        token.cancelled().await;
        Ok(())
    }));
    let price_feed = || {
        service_fn("price-feed", |token| async move {
            token
                .run_until_cancelled(sleep(SECOND * 400))
                .await
                .ok_or(Cancelled)?;
            bail!("the exchange closed the stream")
        })
    };
    host.add_hosted_service(factory(price_feed))
        .restart(Restart::on_failure());
    host.health()
        .add_check("database", || async { Ok(CheckOutcome::healthy()) });
}

async fn add_jobs(scheduler: &Scheduler, customers: u32) -> Result {
    let limits = Limits::new().max_concurrency(4).rate(Rate::per_second(10));
    scheduler.register_throttle("mail-provider", Throttle::new(limits)?)?;

    let jobs = [
        JobSpec::new("billing/invoices", |ctx| work(ctx, SECOND * 3))
            .description("Issues the day's invoices")
            .data([("batch-size", 50)])
            .trigger(region("europe", "0 9 * * MON-FRI")?)
            .trigger(region("america", "0 15 * * MON-FRI")?),
        JobSpec::new("billing/reconcile", reconcile)
            .description("Matches payments to orders")
            .trigger(Trigger::every(SECOND * 20)),
        JobSpec::new("mail/outbox", |ctx| work(ctx, SECOND / 5))
            .throttle("mail-provider")
            .trigger(Trigger::every(SECOND * 5)),
        JobSpec::new("search/reindex", |ctx| work(ctx, SECOND * 100))
            .trigger(Trigger::cron("*/2 * * * *")?),
        JobSpec::new("stock/sync", |ctx| work(ctx, SECOND))
            .timeout(SECOND * 30)
            .trigger(Trigger::cron("*/10 * * * * *")?),
        JobSpec::new("export", export).description("Exports one account"),
        JobSpec::new("webhooks/deliver", deliver)
            .description("Tells each shop of its orders, in order")
            .ordered_per_partition(),
    ];
    for job in jobs {
        scheduler.add_job(job).await?;
    }
    for order in 1000..1040 {
        let shop = ["books", "garden", "toys", "tools"][order % 4];
        let request = RunRequest::new("webhooks/deliver").data([("order", order)]);
        scheduler.enqueue(request.partition(shop)).await?;
    }
    for customer in 0..customers {
        let job = JobSpec::new(format!("statements/{customer:06}"), |ctx| work(ctx, SECOND));
        let monthly = Trigger::cron("0 6 1 * *")?;
        scheduler.add_job(job.trigger(monthly)).await?;
    }
    Ok(())
}

fn region(name: &str, cron: &str) -> Result<Trigger> {
    Ok(Trigger::cron(cron)?.name(name).data([("region", name)]))
}

async fn work(ctx: JobContext, takes: Duration) -> Result {
    ctx.token()
        .run_until_cancelled(sleep(takes))
        .await
        .ok_or(Cancelled)?;
    Ok(())
}

async fn export(ctx: JobContext) -> Result {
    let pages: u64 = ctx.step("count", async { Ok(40) }).await?;
    for page in 0..pages {
        ctx.set_progress(page, pages);
        work(ctx.clone(), SECOND).await?;
    }
    Ok(())
}

async fn deliver(ctx: JobContext) -> Result {
    let order: u32 = ctx.data().require("order")?;
    ctx.write_output(&format!("POST /orders/{order}\n"));
    if order % 4 == 1 {
        bail!("the shop's certificate has expired");
    }
    work(ctx, SECOND * 10).await
}

async fn reconcile(ctx: JobContext) -> Result {
    let second = ctx.scheduled_at().as_second();
    let payments = 100 + second % 83;
    ctx.write_output(&format!("fetched {payments} payments\n"));
    sleep(SECOND / 3).await;
    if second / 20 % 7 == 0 {
        bail!("cannot fetch page 3 of the payouts: the bank answered 502 Bad Gateway");
    }
    ctx.write_output(&format!("matched all {payments}\n"));
    Ok(())
}
