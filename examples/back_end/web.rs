//! The HTTP API. It enqueues, and runs no job.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Router, middleware};
use hostling::anyhow;
use hostling::jiff::Timestamp;
use hostling::scheduler::{RunId, RunRequest, Scheduler, Unique};
use hostling::sqlx::SqlitePool;

use crate::jobs::{Deliver, Import, ReIndex, Remind, SumUp};
use crate::trace;

#[derive(Clone)]
struct App {
    pool: SqlitePool,
    jobs: Scheduler,
}

pub fn router(pool: SqlitePool, jobs: Scheduler) -> Router {
    Router::new()
        .route("/users/{user}/reminders", post(set_reminder))
        .route("/reminders/{id}", post(move_reminder))
        .route("/customers/{customer}/events", post(send_event))
        .route("/documents/{document}", post(edit))
        .route("/imports", post(import))
        .layer(middleware::from_fn(trace::enter_request))
        .with_state(App { pool, jobs })
}

async fn set_reminder(
    State(app): State<App>,
    Path(user): Path<String>,
    wait: String,
) -> Answer<String> {
    let request = RunRequest::of(&Remind { user }).delay(Duration::from_secs(wait.parse()?));
    let mut transaction = app.pool.begin_with("BEGIN IMMEDIATE").await?;
    // The program's own writes go here, and are committed with the reminder or not at all.
    let ids = app.jobs.enqueue_in(&mut transaction, [request]).await?;
    transaction.commit().await?;
    Ok(ids[0].to_string())
}

async fn move_reminder(State(app): State<App>, Path(id): Path<RunId>, wait: String) -> Answer {
    let time = Timestamp::now().checked_add(Duration::from_secs(wait.parse()?))?;
    Ok(app.jobs.reschedule(id, time).await?)
}

async fn send_event(State(app): State<App>, Path(customer): Path<String>, event: String) -> Answer {
    let args = Deliver { customer, event };
    app.jobs
        .enqueue(RunRequest::of(&args).partition(&args.customer))
        .await?;
    Ok(())
}

async fn edit(State(app): State<App>, Path(document): Path<u64>, text: String) -> Answer {
    let request = RunRequest::of(&ReIndex { document, text })
        .unique(document, Unique::Replace)
        .delay(Duration::from_secs(2))
        .max_wait(Duration::from_secs(30));
    app.jobs.enqueue(request).await?;
    Ok(())
}

async fn import(State(app): State<App>, text: String) -> Answer<String> {
    let amounts = text
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?;
    let run = app
        .jobs
        .enqueue(RunRequest::of(&Import { amounts }))
        .await?;
    let sum_up = app.jobs.result::<Import>(run.id()).await?;
    Ok(app.jobs.result::<SumUp>(sum_up).await?.to_string())
}

type Answer<T = ()> = Result<T, Refusal>;

struct Refusal(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (StatusCode::UNPROCESSABLE_ENTITY, format!("{:#}\n", self.0)).into_response()
    }
}
