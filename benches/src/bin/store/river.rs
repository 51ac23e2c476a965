//! riverqueue, with many workers and the shortest pause between fetches.

use std::time::Duration;

use hostling_benches::jobs::{drained, per_second, work};
use riverqueue::migrate::{PostgresMigrator, SqliteMigrator};
use riverqueue::sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use riverqueue::sqlx::{self, PgPool, SqlitePool};
use riverqueue::{
    BoxError, Client, ClientBuilder, Job, JobArgs, QueueConfig, WorkContext, WorkOutcome, Workers,
};
use serde::{Deserialize, Serialize};

use crate::RUNS;

const UNFINISHED: &str = "SELECT count(*) FROM river_job WHERE state IN ('available', 'running')";

#[derive(Clone, Debug, Deserialize, JobArgs, Serialize)]
#[river(kind = "noop")]
struct Noop {
    n: usize,
}

async fn noop(_: WorkContext, _: Job<Noop>) -> Result<WorkOutcome, BoxError> {
    work();
    Ok(WorkOutcome::Complete)
}

pub async fn on_postgres(url: &str) -> [f64; 2] {
    let pool = PgPool::connect(url).await.unwrap();
    PostgresMigrator::new(pool.clone())
        .migrate_up()
        .await
        .unwrap();
    let unfinished = async || {
        sqlx::query_scalar(UNFINISHED)
            .fetch_one(&pool)
            .await
            .unwrap()
    };
    throughput(Client::builder(pool.clone()), unfinished).await
}

pub async fn on_sqlite(url: &str) -> [f64; 2] {
    let options = (url.parse::<SqliteConnectOptions>().unwrap())
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full);
    let pool = SqlitePool::connect_with(options).await.unwrap();
    SqliteMigrator::new(pool.clone())
        .migrate_up()
        .await
        .unwrap();
    let unfinished = async || {
        sqlx::query_scalar(UNFINISHED)
            .fetch_one(&pool)
            .await
            .unwrap()
    };
    throughput(Client::builder(pool.clone()), unfinished).await
}

async fn throughput(builder: ClientBuilder, unfinished: impl AsyncFn() -> i64) -> [f64; 2] {
    let mut workers = Workers::new();
    workers.add_fn(noop).unwrap();
    let queue = QueueConfig::new(2000)
        .with_fetch_cooldown(Duration::from_millis(1))
        .with_fetch_poll_interval(Duration::from_millis(10));
    let client = builder
        .workers(workers)
        .queue("default", queue)
        .build()
        .unwrap();
    let fill = async {
        client
            .insert_many((0..RUNS).map(|n| Noop { n }))
            .await
            .unwrap()
    };
    let enqueued = per_second(RUNS, fill).await;
    let _running = client.start().unwrap();
    [per_second(RUNS, drained(RUNS, unfinished)).await, enqueued]
}
