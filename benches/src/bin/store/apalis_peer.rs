//! apalis on PostgreSQL, with large batches and its listener on.

use std::time::Duration;

use apalis::prelude::*;
use apalis_postgres::{Config, PgPool, PostgresStorage};
use hostling::sqlx;
use hostling_benches::jobs::{drained, latency_p99, per_second, work};
use serde::{Deserialize, Serialize};

use crate::RUNS;

#[derive(Clone, Serialize, Deserialize)]
struct Noop {
    n: usize,
}

async fn noop(_: Noop) -> Result<(), BoxDynError> {
    work();
    Ok(())
}

async fn open(url: &str) -> (PgPool, PostgresStorage<Noop>) {
    let pool = PgPool::connect(url).await.unwrap();
    PostgresStorage::setup(&pool).await.unwrap();
    (pool.clone(), storage(&pool))
}

fn storage(pool: &PgPool) -> PostgresStorage<Noop> {
    // It has claimed the tasks by then, and locking each again would cost a statement a task.
    let config = Config::default()
        .queue("bench")
        .batch_size(5000)
        .lock_tasks(false);
    PostgresStorage::new(pool).with_config(config)
}

fn start(pool: &PgPool, poll: Duration) {
    let backend = storage(pool)
        .with_pubsub()
        .poll_with_strategy(Strategy::new().interval(poll));
    tokio::spawn(
        WorkerBuilder::new("bench")
            .backend(backend)
            .build(noop)
            .run(),
    );
}

pub async fn throughput(url: &str) -> [f64; 2] {
    let (pool, mut storage) = open(url).await;
    let tasks = (0..RUNS).map(|n| Noop { n }).collect();
    let enqueued = per_second(RUNS, async { storage.push_bulk(tasks).await.unwrap() }).await;
    let unfinished = async || {
        let count = sqlx::query_scalar("SELECT count(*) FROM apalis.jobs WHERE status <> 'Done'");
        count.fetch_one(&pool).await.unwrap()
    };
    start(&pool, Duration::from_millis(1));
    [per_second(RUNS, drained(RUNS, unfinished)).await, enqueued]
}

pub async fn latency(url: &str) -> f64 {
    let (pool, mut storage) = open(url).await;
    start(&pool, Duration::from_millis(250));
    latency_p99(async |n| storage.push(Noop { n }).await.unwrap()).await
}
