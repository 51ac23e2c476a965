//! What each kind of work costs before an old snapshot is taken, and after many runs under it.

use std::cell::RefCell;
use std::time::Duration;

use hostling::cluster::ClusterThrottle;
use hostling::jiff::Timestamp;
use hostling::scheduler::{JobSpec, Query, RunId, RunRequest, Scheduler, Trigger, Unique};
use hostling::sqlx::{self, Connection, Executor, PgConnection};
use hostling::throttle::{Limits, Priority};
use hostling_benches::jobs::{calls, millis, probe};
use hostling_benches::percentile;
use hostling_benches::queue::{Route, TAKE_SNAPSHOT, finish, pinned_runs};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::ours::{JOB, Ours, node, request, spec};

const BATCH: usize = 10_000;
const KEYS: usize = 1000;
const PROBES: usize = 21;
const LATER: Duration = Duration::from_hours(24);

/// A connection that holds a snapshot until it is dropped.
pub async fn pin(route: &Route) -> PgConnection {
    let mut connection = PgConnection::connect(&route.direct).await.unwrap();
    connection.execute(TAKE_SNAPSHOT).await.unwrap();
    connection
}

/// The median of what `measure` gives after many a `batch` under a snapshot, and before.
async fn after_and_before(
    route: &Route,
    batch: impl AsyncFn(),
    measure: impl AsyncFn() -> f64,
) -> [f64; 2] {
    let median = async || {
        let mut times = Vec::new();
        for _ in 0..PROBES {
            sleep(Duration::from_millis(20)).await;
            times.push(measure().await);
        }
        percentile(&mut times, 50.0)
    };
    batch().await;
    let before = median().await;
    let _snapshot = pin(route).await;
    for _ in 0..pinned_runs().div_ceil(BATCH) {
        batch().await;
    }
    [median().await, before]
}

async fn start(route: &Route, job: JobSpec) -> Ours {
    Ours::with_nodes(route, vec![node(&route.url, [job]).await]).await
}

/// Enqueues the runs, and waits until they have finished.
async fn pass(ours: &Ours, requests: impl ExactSizeIterator<Item = RunRequest>) {
    let total = calls() + requests.len();
    ours.client.enqueue_many(requests).await.unwrap();
    finish(ours, total).await;
}

async fn pass_plain(ours: &Ours) {
    pass(ours, (0..BATCH).map(|number| request(JOB, number))).await;
}

/// A node, and that many runs that are not due.
async fn with_later_runs(route: &Route, runs: usize) -> (Ours, Vec<RunId>) {
    let ours = start(route, spec(JOB)).await;
    let later = (0..runs).map(|number| request(JOB, number).delay(LATER));
    let later = ours.client.enqueue_many(later).await.unwrap();
    (ours, later.iter().map(|run| run.id()).collect())
}

/// Enqueues a batch of plain runs, and waits for the last, since others stay unfinished.
async fn pass_beside_later(client: &Scheduler) {
    let requests = (0..BATCH).map(|number| request(JOB, number));
    let runs = client.enqueue_many(requests).await.unwrap();
    runs[BATCH - 1].outcome().await.unwrap();
}

/// Until a run starts that is older than all those that have passed, as a retry is.
pub async fn old_run(route: &Route) -> [f64; 2] {
    let (Ours { client, .. }, later) = &with_later_runs(route, 2 * PROBES).await;
    let later = RefCell::new(later.iter());
    let start_one = async || {
        let run = *later.borrow_mut().next().unwrap();
        let reschedule = async { client.reschedule(run, Timestamp::now()).await.unwrap() };
        probe(reschedule).await.0
    };
    after_and_before(route, async || pass_beside_later(client).await, start_one).await
}

/// Reading a job that has a run waiting.
pub async fn job(route: &Route) -> [f64; 2] {
    let (Ours { client, .. }, _) = &with_later_runs(route, 1).await;
    let read = async || millis(async { client.job(JOB).await.unwrap() }).await;
    after_and_before(route, async || pass_beside_later(client).await, read).await
}

/// Reading the overview, and then a page of runs.
pub async fn overview(route: &Route) -> [f64; 2] {
    let (Ours { client, .. }, _) = &with_later_runs(route, 1).await;
    let read = async || {
        client.overview().await.unwrap();
        client.runs(Query::all().limit(50)).await.unwrap()
    };
    let batch = async || pass_beside_later(client).await;
    after_and_before(route, batch, async || millis(read()).await).await
}

/// From the start of a second node until it has begun a run.
pub async fn new_node(route: &Route) -> [f64; 2] {
    let ours = start(route, spec(JOB)).await;
    let join = async || {
        let mut node = node(&route.url, [spec("other")]).await;
        ours.client.enqueue("other").await.unwrap();
        let (time, _) = probe(async { node.start().await.unwrap() }).await;
        node.stop().await.unwrap();
        time
    };
    after_and_before(route, async || pass_plain(&ours).await, join).await
}

/// Until a run starts that has one of a thousand keys, among which the others were shared.
async fn keyed(route: &Route, job: JobSpec, request: impl Fn(usize) -> RunRequest) -> [f64; 2] {
    let ours = start(route, job).await;
    let batch = async || {
        for _ in 0..BATCH / KEYS {
            pass(&ours, (0..KEYS).map(&request)).await;
        }
    };
    let enqueue = async || ours.client.enqueue(request(0)).await.unwrap();
    after_and_before(route, batch, async || probe(enqueue()).await.0).await
}

pub async fn partition(route: &Route) -> [f64; 2] {
    let job = spec(JOB).per_partition(Limits::new().max_concurrency(2));
    keyed(route, job, |key| request(JOB, key).partition(key)).await
}

/// The run that is timed is more urgent than those that have passed through its partition.
pub async fn priorities(route: &Route) -> [f64; 2] {
    let ours = start(route, spec(JOB)).await;
    let request = |number| request(JOB, number).partition(number % 10);
    let batch = async || pass(&ours, (0..BATCH).map(request)).await;
    let urgent = async || {
        let request = request(0).priority(Priority::HIGHEST);
        probe(async { ours.client.enqueue(request).await.unwrap() })
            .await
            .0
    };
    after_and_before(route, batch, urgent).await
}

/// A run of a job that saves data, with a commit for every hundred.
pub async fn saved_data(route: &Route) -> [f64; 2] {
    let job = JobSpec::new(JOB, |ctx| async move {
        Ok(ctx.save("last", ctx.run_id().to_string())?)
    });
    let Ours { client, .. } = &start(route, job).await;
    let pass = async |runs: usize| {
        let requests = (0..runs).map(|number| request(JOB, number));
        let runs = client.enqueue_many(requests).await.unwrap();
        runs[runs.len() - 1].outcome().await.unwrap();
    };
    let batch = async || {
        for _ in 0..BATCH / 100 {
            pass(100).await;
        }
    };
    after_and_before(route, batch, async || millis(pass(1)).await).await
}

pub async fn ordered_partition(route: &Route) -> [f64; 2] {
    let job = spec(JOB).ordered_per_partition();
    keyed(route, job, |key| request(JOB, key).partition(key)).await
}

pub async fn unique_key(route: &Route) -> [f64; 2] {
    keyed(route, spec(JOB), |key| {
        request(JOB, key).unique(key, Unique::Replace)
    })
    .await
}

/// Until a run has finished, and one that comes after it.
pub async fn dependency(route: &Route) -> [f64; 2] {
    let ours = start(route, spec(JOB)).await;
    let pairs = async |count: usize| {
        let total = calls() + 2 * count;
        let earlier = (0..count).map(|number| request(JOB, number).delay(Duration::from_millis(5)));
        let earlier = ours.client.enqueue_many(earlier).await.unwrap();
        let later = earlier.iter().map(|run| request(JOB, 0).after([run.id()]));
        ours.client.enqueue_many(later).await.unwrap();
        finish(&ours, total).await;
    };
    let batch = async || pairs(BATCH / 2).await;
    after_and_before(route, batch, async || millis(pairs(1)).await).await
}

/// Until a call has passed a `ClusterThrottle` with a limit.
pub async fn throttle(route: &Route) -> [f64; 2] {
    let mut host = node(&route.url, []).await;
    let limits = Limits::new().max_concurrency(100);
    let throttle = ClusterThrottle::register(&host.scheduler(), "api", limits).unwrap();
    host.start().await.unwrap();
    let batch = async || {
        let callers = vec![throttle.clone(); 100]
            .into_iter()
            .map(|it| async move {
                for _ in 0..BATCH / 100 {
                    it.run(async {}).await.unwrap();
                }
            });
        JoinSet::from_iter(callers).join_all().await;
    };
    let call = async || millis(async { throttle.run(async {}).await.unwrap() }).await;
    after_and_before(route, batch, call).await
}

/// For a tick of each of a thousand triggers, which go as fast as they can.
pub async fn ticks(route: &Route) -> [f64; 2] {
    let trigger =
        |number: usize| Trigger::fixed_delay(Duration::from_millis(1)).name(number.to_string());
    let _ours = start(
        route,
        (0..KEYS).map(trigger).fold(spec(JOB), JobSpec::trigger),
    )
    .await;
    let wait_for = async |ticks: usize| {
        let total = calls() + ticks;
        while calls() < total {
            sleep(Duration::from_millis(1)).await;
        }
    };
    let batch = async || wait_for(BATCH).await;
    after_and_before(route, batch, async || millis(wait_for(KEYS)).await).await
}

/// The server's busy milliseconds in each second that a node is idle, after runs that were delayed.
pub async fn idle_node(route: &Route) -> [f64; 2] {
    const WINDOW: u64 = 60;
    let ours = start(route, spec(JOB)).await;
    let mut onlooker = PgConnection::connect(&route.direct).await.unwrap();
    let mut busy_millis = async |after: u64| {
        sleep(Duration::from_secs(after)).await;
        let ask = sqlx::query_scalar::<_, f64>("SELECT sum(active_time) FROM pg_stat_database");
        ask.fetch_one(&mut onlooker).await.unwrap()
    };
    // A connection reports its time within ten seconds.
    let mut share = async || {
        let before = busy_millis(11).await;
        (busy_millis(WINDOW).await - before) / WINDOW as f64
    };
    let before = share().await;
    let _snapshot = pin(route).await;
    for _ in 0..pinned_runs().div_ceil(BATCH) {
        let delayed = |number| request(JOB, number).delay(Duration::from_millis(1));
        pass(&ours, (0..BATCH).map(delayed)).await;
    }
    [share().await, before]
}
