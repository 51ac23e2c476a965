//! apalis, with large batches, and enqueues that are one statement with no transaction around it.

use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use apalis::prelude::*;
use apalis_postgres::queries::push_tasks;
use apalis_postgres::{Config, PgPool, PostgresStorage, Pubsub};
use hostling::sqlx;
use hostling_benches::queue::{CALLER_CONNECTIONS, Load, PLACES, Queue, Route, job};
use serde::{Deserialize, Serialize};
use tokio::time::{Interval, interval};

use crate::pool::pool;

const QUEUE: &str = "bench";
/// The newest are the last to finish, and the rest would take long to count.
const UNFINISHED: &str = "SELECT count(*) FROM \
    (SELECT status FROM apalis.jobs ORDER BY id DESC LIMIT 10000) newest WHERE status <> 'Done'";

#[derive(Clone, Serialize, Deserialize)]
struct Numbered {
    n: usize,
}

async fn handle(_: Numbered) -> Result<(), BoxDynError> {
    job().await;
    Ok(())
}

/// apalis's own strategies take one event at a time, and can leave the worker asleep after it.
struct Wakeups {
    news: Option<StreamStrategy<Pubsub>>,
    ticks: Interval,
}

impl PollStrategy for Wakeups {
    fn poll_drive(&mut self, cx: &mut Context<'_>, snapshot: &PollSnapshot) -> Poll<Option<()>> {
        if let Some(news) = &mut self.news {
            while news.poll_drive(cx, snapshot) == Poll::Ready(Some(())) {}
        }
        while self.ticks.poll_tick(cx).is_ready() {}
        Poll::Pending
    }
}

pub struct Apalis {
    callers: PgPool,
    direct: PgPool,
}

impl Apalis {
    async fn push(&self, numbers: Range<usize>) {
        let task = |n| TaskBuilder::new(serde_json::to_vec(&Numbered { n }).unwrap()).build();
        let tasks = numbers.map(task).collect();
        let mut connection = self.callers.acquire().await.unwrap();
        push_tasks(&mut *connection, QUEUE, tasks).await.unwrap();
    }
}

impl Queue for Apalis {
    async fn start(route: &Route, load: Load) -> Self {
        let direct = pool(&route.direct, 2).await;
        PostgresStorage::setup(&direct).await.unwrap();
        // It has claimed the tasks by then, and locking each again would cost a statement a task.
        let config = Config::default()
            .queue(QUEUE)
            .batch_size(5000)
            .lock_tasks(false);
        let connections = pool(&route.url, 4).await;
        // Asking without a pause beats listening, except where an old snapshot makes asking slow.
        let listens = load == Load::Batches;
        let news =
            listens.then(|| StreamStrategy::new(Pubsub::new(connections.clone(), QUEUE.into())));
        let ticks = interval(Duration::from_millis(if listens { 250 } else { 1 }));
        let backend = PostgresStorage::<Numbered>::new(&connections)
            .with_config(config)
            .poll_with_strategy(Wakeups { news, ticks });
        let places = if load == Load::Busy { PLACES } else { 10_000 };
        let worker = WorkerBuilder::new(QUEUE)
            .backend(backend)
            .concurrency(places);
        tokio::spawn(worker.build(handle).run());
        let callers = pool(&route.url, CALLER_CONNECTIONS).await;
        Self { callers, direct }
    }

    async fn enqueue(&self, number: usize) {
        self.push(number..number + 1).await;
    }

    async fn enqueue_many(&self, runs: usize) {
        self.push(0..runs).await;
    }

    async fn unfinished(&self) -> i64 {
        sqlx::query_scalar(UNFINISHED)
            .fetch_one(&self.direct)
            .await
            .unwrap()
    }
}
