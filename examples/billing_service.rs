//! A billing service: an HTTP API, a trigger for each customer, a nightly report, a throttled
//! client and a singleton poller. Start several on one PostgreSQL, and they share the work.
//!
//! ```text
//! STORE_URL=sqlite:billing.db cargo run --example billing_service   # memory by default
//! curl -X PUT -d '*/5 * * * * *' http://127.0.0.1:3000/customers/ada/950
//! curl http://127.0.0.1:3000/customers
//! curl -X DELETE http://127.0.0.1:3000/customers/ada
//! ```
//!
//! `LISTEN=127.0.0.1:0` picks a free port.

use std::env;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{delete, get, put};
use hostling::cluster::{ClusterThrottle, FencingToken, Singleton};
use hostling::cron::parse_zone;
use hostling::retry::Retry;
use hostling::scheduler::{
    JobContext, JobSpec, Query, Scheduler, SchedulerError, Store, Trigger, with_state,
};
use hostling::throttle::{Limits, Rate};
use hostling::{
    BackgroundService, CancellationToken, Cancelled, CronService, Host, HttpService, Restart,
    Result, async_trait,
};
use serde::{Deserialize, Serialize};

const CHARGE: &str = "charge";

/// Stands in for a payment provider's client. Its limits hold for all replicas together.
#[derive(Clone)]
struct Payments(ClusterThrottle);

impl Payments {
    async fn call(&self, request: String) -> Result {
        Ok(self.0.run(async { println!("{request}") }).await?)
    }
}

#[derive(Serialize, Deserialize)]
struct Charge {
    customer: String,
    cents: u64,
}

async fn charge(payments: Payments, ctx: JobContext) -> Result {
    let Charge { customer, cents } = ctx.data().parse()?;
    // A run that a crash cut off is repeated with the same id, so the provider can ignore it.
    let key = ctx.run_id();
    let request = format!("charge {customer:?} {cents} cents, idempotency key {key}");
    payments.call(request).await
}

async fn report(payments: Payments, ctx: JobContext) -> Result {
    let request = format!("report up to {}", ctx.scheduled_at());
    payments.call(request).await
}

struct Poller {
    payments: Payments,
    fence: FencingToken,
}

#[async_trait]
impl BackgroundService for Poller {
    async fn execute(&mut self, token: CancellationToken) -> Result {
        let mut ticks = tokio::time::interval(Duration::from_secs(10));
        loop {
            token
                .run_until_cancelled(ticks.tick())
                .await
                .ok_or(Cancelled)?;
            let request = format!("poll for refunds, in term {}", self.fence);
            self.payments.call(request).await?;
        }
    }
}

type Answer<T = ()> = Result<T, (StatusCode, String)>;

fn refusal(error: SchedulerError) -> (StatusCode, String) {
    let status = match error {
        SchedulerError::UnknownTrigger(..) => StatusCode::NOT_FOUND,
        SchedulerError::InvalidJob { .. } => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, format!("{error}\n"))
}

async fn subscribe(
    State(scheduler): State<Scheduler>,
    Path(charge): Path<Charge>,
    expression: String,
) -> Answer {
    let trigger = Trigger::cron(expression)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("{error}\n")))?
        .name(&charge.customer)
        .data(&charge);
    let set = scheduler.set_trigger(CHARGE, trigger);
    set.await.map_err(refusal)
}

async fn cancel(State(scheduler): State<Scheduler>, Path(customer): Path<String>) -> Answer {
    let removed = scheduler.remove_trigger(CHARGE, &customer);
    removed.await.map_err(refusal)
}

async fn list(State(scheduler): State<Scheduler>) -> Answer<String> {
    let triggers = scheduler.triggers(CHARGE, Query::all()).await;
    let lines = triggers.map_err(refusal)?.into_iter();
    Ok((lines.map(|it| format!("{}: {}\n", it.name, it.schedule))).collect())
}

#[tokio::main]
async fn main() -> Result {
    let mut host = Host::new();
    let url = env::var("STORE_URL").unwrap_or_else(|_| "memory".to_owned());
    host.store(Store::open(&url)?)?;
    let scheduler = host.scheduler();

    let limits = Limits::new().max_concurrency(4).rate(Rate::per_second(10));
    let payments = Payments(ClusterThrottle::register(&scheduler, "payments", limits)?);

    let charge = JobSpec::new(CHARGE, with_state(payments.clone(), charge));
    scheduler.add_job(charge.retry(Retry::times(3))).await?;

    let report = CronService::new("report", "0 2 * * *", with_state(payments.clone(), report))?;
    host.add_hosted_service(report.timezone(parse_zone("Europe/Paris")?));

    let poller = Singleton::new("poller", move |fence| Poller {
        payments: payments.clone(),
        fence,
    });
    host.add_hosted_service(poller)
        .restart(Restart::on_failure().unlimited());

    let app = Router::new()
        .route("/customers", get(list))
        .route("/customers/{customer}", delete(cancel))
        .route("/customers/{customer}/{cents}", put(subscribe))
        .with_state(scheduler);
    let address = env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    host.add_hosted_service(HttpService::new(address, app));

    Ok(host.run().await?)
}
