//! A run sees its job's data with its own laid over it.

use hostling::anyhow::ensure;
use hostling::scheduler::{Job, JobContext, JobSpec, RunRequest, Scheduler};
use hostling::{Host, Result, async_trait};

const JOB: &str = "customer-process";

struct ProcessCustomer;

#[async_trait]
impl Job for ProcessCustomer {
    async fn run(&self, ctx: JobContext) -> Result {
        let data = ctx.data();
        let customer: u32 = data.require("CustomerId")?;
        let batch_size: String = data.get("batch-size")?.unwrap_or_default();
        println!("CustomerId={customer} batch-size={batch_size}");
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result {
    let mut host = Host::new();
    let scheduler = host.scheduler();
    host.start().await?;

    let job = JobSpec::new(JOB, ProcessCustomer.into_handler());
    scheduler
        .add_job(job.clone().data([("batch-size", 50)]))
        .await?;
    process_customers(&scheduler).await?;

    scheduler.replace_job(job).await?;
    process_customers(&scheduler).await?;

    Ok(host.stop().await?)
}

async fn process_customers(scheduler: &Scheduler) -> Result {
    for id in [1, 2] {
        let run = scheduler
            .enqueue(RunRequest::new(JOB).data([("CustomerId", id)]))
            .await?;
        let outcome = run.outcome().await?;
        ensure!(outcome.is_success(), "customer {id}: {outcome}");
    }
    Ok(())
}
