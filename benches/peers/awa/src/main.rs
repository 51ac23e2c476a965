//! awa's side of the `queue` benchmark, which starts this program once for each sample.

use std::env;
use std::time::Duration;

use awa::model::insert::params;
use awa::{Client, JobArgs, JobResult, QueueConfig, QueueStorage, QueueStorageConfig};
use hostling_benches::jobs::calls;
use hostling_benches::queue::{
    CALLER_CONNECTIONS, Load, PLACES, Queue, Route, TAKE_SNAPSHOT, busy, finish, idle, job, pinned,
    steady,
};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, PgConnection, PgPool};

const QUEUE: &str = "default";
/// The cheap part of `QueueStorage::queue_counts`, the whole of which takes seconds.
const FINISHED: &str = "SELECT coalesce(sum(n), 0)::bigint FROM (
    SELECT completed_count FROM awa.receipt_completion_batches
    UNION ALL SELECT live_terminal_count FROM awa.queue_terminal_live_counts
    UNION ALL SELECT terminal_delta FROM awa.queue_terminal_count_deltas
    UNION ALL SELECT pruned_completed_count FROM awa.queue_terminal_rollups) counts (n)";

#[derive(Deserialize, JobArgs, Serialize)]
struct Numbered {
    n: usize,
}

struct Awa {
    _worker: Client,
    storage: QueueStorage,
    callers: PgPool,
    direct: PgPool,
}

impl Queue for Awa {
    async fn start(route: &Route, load: Load) -> Self {
        let direct = pool(&route.direct, 2).await;
        awa::migrations::run(&direct).await.unwrap();
        let storage = QueueStorage::new(QueueStorageConfig::default()).unwrap();
        storage.install(&direct).await.unwrap();
        // More claimers, larger claims and more enqueue shards were each no faster.
        let config = QueueConfig {
            max_workers: if load == Load::Busy {
                PLACES as u32
            } else {
                2000
            },
            poll_interval: Duration::from_millis(if load == Load::Idle { 1 } else { 200 }),
            // With no deadline, a claim is recorded as one row for the batch.
            deadline_duration: Duration::ZERO,
            ..QueueConfig::default()
        };
        let worker = Client::builder(pool(&route.url, 20).await)
            .queue(QUEUE, config)
            .register::<Numbered, _, _>(|_, _| async {
                job().await;
                Ok(JobResult::Completed)
            })
            .build()
            .unwrap();
        worker.start().await.unwrap();
        let callers = pool(&route.url, CALLER_CONNECTIONS).await;
        let awa = Self {
            _worker: worker,
            storage,
            callers,
            direct,
        };
        // The first enqueue creates sequences, and fails if another does so at the same time.
        awa.enqueue(0).await;
        finish(&awa, 1).await;
        awa
    }

    async fn enqueue(&self, n: usize) {
        awa::insert(&self.callers, &Numbered { n }).await.unwrap();
    }

    async fn enqueue_many(&self, runs: usize) {
        let jobs = Vec::from_iter((0..runs).map(|n| params(&Numbered { n }).unwrap()));
        self.storage
            .enqueue_params_copy(&self.callers, &jobs)
            .await
            .unwrap();
    }

    async fn unfinished(&self) -> i64 {
        let finished: i64 = sqlx::query_scalar(FINISHED)
            .fetch_one(&self.direct)
            .await
            .unwrap();
        calls() as i64 - finished
    }
}

/// By default sqlx spends a round trip on testing each connection that it hands out.
async fn pool(url: &str, connections: u32) -> PgPool {
    let options = PgPoolOptions::new()
        .max_connections(connections)
        .min_connections(connections)
        .test_before_acquire(false);
    options.connect(url).await.unwrap()
}

#[tokio::main]
async fn main() {
    let [url, direct] = ["DATABASE_URL", "DIRECT_URL"].map(|name| env::var(name).expect(name));
    let route = &Route {
        url,
        direct,
        proxy: None,
    };
    let pin = async {
        let mut connection = PgConnection::connect(&route.direct).await.unwrap();
        sqlx::raw_sql(TAKE_SNAPSHOT)
            .execute(&mut connection)
            .await
            .unwrap();
        connection
    };
    let figures = match env::args().nth(1).as_deref() {
        Some("steady") => vec![steady::<Awa>(route).await],
        Some("idle") => idle::<Awa>(route).await.into(),
        Some("busy") => vec![busy::<Awa>(route).await],
        Some("pinned") => pinned::<Awa>(route, pin).await.into(),
        other => panic!("no workload {other:?}"),
    };
    println!("{figures:?}");
    std::process::exit(0);
}
