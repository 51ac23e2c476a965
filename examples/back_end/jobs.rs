//! The jobs' arguments, which both programs know, and their code, which only the worker has.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use hostling::Result;
use hostling::retry::Retry;
use hostling::scheduler::{JobArgs, JobContext, JobSpec, RunId, RunRequest, Snooze};
use hostling::throttle::{Limits, Rate};
use serde::{Deserialize, Serialize};
use tracing::info;

pub fn all() -> [JobSpec; 6] {
    let each_customer = Limits::new().max_concurrency(2).rate(Rate::per_second(5));
    [
        JobSpec::typed(remind),
        (JobSpec::typed(deliver).per_partition(each_customer)).retry(Retry::times(10)),
        JobSpec::typed(re_index),
        JobSpec::typed(import),
        JobSpec::typed(import_part),
        JobSpec::typed(sum_up),
    ]
}

#[derive(Serialize, Deserialize)]
pub struct Remind {
    pub user: String,
}

impl JobArgs for Remind {
    const JOB: &'static str = "remind";
    type Output = ();
}

async fn remind(Remind { user }: Remind, _: JobContext) -> Result {
    info!(user, "reminded");
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct Deliver {
    pub customer: String,
    pub event: String,
}

impl JobArgs for Deliver {
    const JOB: &'static str = "deliver";
    type Output = ();
}

async fn deliver(Deliver { customer, event }: Deliver, ctx: JobContext) -> Result {
    // A step, so that every try sends the same body.
    let render = async { Ok(format!("{event} at {}", hostling::jiff::Timestamp::now())) };
    let body = ctx.step("render", render).await?;
    match post(&customer, &body).await {
        Some(retry_after) => Err(Snooze::new(retry_after).whole_partition().into()),
        None => Ok(()),
    }
}

/// Stands in for an HTTP client, whose first call in every ten gets a `Retry-After`.
async fn post(customer: &str, body: &str) -> Option<Duration> {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let is_refused = CALLS.fetch_add(1, Ordering::Relaxed).is_multiple_of(10);
    info!(
        customer,
        body,
        status = if is_refused { 429 } else { 200 },
        "posted"
    );
    is_refused.then_some(Duration::from_secs(1))
}

#[derive(Serialize, Deserialize)]
pub struct ReIndex {
    pub document: u64,
    pub text: String,
}

impl JobArgs for ReIndex {
    const JOB: &'static str = "re-index";
    type Output = ();
}

async fn re_index(ReIndex { document, text }: ReIndex, _: JobContext) -> Result {
    info!(document, text, "indexed");
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct Import {
    pub amounts: Vec<i32>,
}

impl JobArgs for Import {
    const JOB: &'static str = "import";
    /// The run that sums up.
    type Output = RunId;
}

async fn import(Import { amounts }: Import, ctx: JobContext) -> Result<RunId> {
    // With these keys, an import that a crash repeats makes no run twice.
    let key = |part| format!("{}/{part}", ctx.run_id());
    let parts = amounts.chunks(2).enumerate().map(|(number, amounts)| {
        RunRequest::of(&ImportPart(amounts.into())).idempotency_key(key(number))
    });
    let parts = ctx.scheduler().enqueue_many(parts).await?;
    let sum = RunRequest::of(&SumUp).after(parts.iter().map(|part| part.id()));
    Ok(ctx
        .scheduler()
        .enqueue(sum.idempotency_key(key(0)))
        .await?
        .id())
}

#[derive(Serialize, Deserialize)]
struct ImportPart(Vec<i32>);

impl JobArgs for ImportPart {
    const JOB: &'static str = "import-part";
    type Output = i64;
}

async fn import_part(ImportPart(amounts): ImportPart, _: JobContext) -> Result<i64> {
    Ok(amounts.into_iter().map(i64::from).sum())
}

#[derive(Serialize, Deserialize)]
pub struct SumUp;

impl JobArgs for SumUp {
    const JOB: &'static str = "sum-up";
    type Output = i64;
}

async fn sum_up(_: SumUp, ctx: JobContext) -> Result<i64> {
    Ok(ctx.earlier_results::<ImportPart>().await?.iter().sum())
}
