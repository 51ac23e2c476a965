//! riverqueue, with many workers and the shortest pause between fetches.

use std::time::Duration;

use hostling_benches::queue::{CALLER_CONNECTIONS, Load, PLACES, Queue, Route, job};
use riverqueue::migrate::PostgresMigrator;
use riverqueue::sqlx::{self, PgPool};
use riverqueue::{BoxError, Client, Job, JobArgs, QueueConfig, WorkContext, WorkOutcome, Workers};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::pool::pool;

/// The newest are the last to finish, and the rest would take long to count.
const UNFINISHED: &str = "SELECT count(*) FROM \
    (SELECT state FROM river_job ORDER BY id DESC LIMIT 10000) newest WHERE state <> 'completed'";

#[derive(Clone, Debug, Deserialize, JobArgs, Serialize)]
#[river(kind = "numbered")]
struct Numbered {
    n: usize,
}

async fn handle(_: WorkContext, _: Job<Numbered>) -> Result<WorkOutcome, BoxError> {
    job().await;
    Ok(WorkOutcome::Complete)
}

pub struct River {
    caller: Client,
    direct: PgPool,
}

impl Queue for River {
    async fn start(route: &Route, load: Load) -> Self {
        let direct = pool(&route.direct, 2).await;
        PostgresMigrator::new(direct.clone())
            .migrate_up()
            .await
            .unwrap();

        let mut workers = Workers::new();
        workers.add_fn(handle).unwrap();
        // A notification costs the caller a round trip, so polling often is better, except where an
        // old snapshot makes polling slow. The caller notifies at most once in `notify_ms`.
        let (places, poll_ms, notify_ms) = match load {
            Load::Steady => (2000, 10, 100),
            Load::Idle => (2000, 1, 3_600_000),
            Load::Busy => (PLACES, 1, 3_600_000),
            Load::Batches => (10_000, 250, 1),
        };
        let queue = QueueConfig::new(places)
            .with_fetch_cooldown(Duration::from_millis(1))
            .with_fetch_poll_interval(Duration::from_millis(poll_ms));
        let worker = Client::builder(pool(&route.url, 10).await).workers(workers);
        let worker = worker.queue("default", queue).build().unwrap();
        // It works until the process ends.
        std::mem::forget(worker.start().unwrap());

        let caller = Client::builder(pool(&route.url, CALLER_CONNECTIONS).await);
        let caller = caller
            .fetch_cooldown(Duration::from_millis(notify_ms))
            .build()
            .unwrap();
        Self { caller, direct }
    }

    async fn enqueue(&self, n: usize) {
        self.caller.insert(Numbered { n }).await.unwrap();
    }

    async fn enqueue_many(&self, runs: usize) {
        // `insert_many` takes a round trip for each job, so the connections share the work.
        let parts = CALLER_CONNECTIONS as usize;
        let inserts = (0..parts.min(runs)).map(|first| {
            let jobs = Vec::from_iter((first..runs).step_by(parts).map(|n| Numbered { n }));
            let caller = self.caller.clone();
            async move { _ = caller.insert_many(jobs).await.unwrap() }
        });
        JoinSet::from_iter(inserts).join_all().await;
    }

    async fn unfinished(&self) -> i64 {
        sqlx::query_scalar(UNFINISHED)
            .fetch_one(&self.direct)
            .await
            .unwrap()
    }
}
