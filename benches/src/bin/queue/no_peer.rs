//! The workloads that only hostling runs.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use hostling::cluster::ClusterThrottle;
use hostling::scheduler::{JobSpec, Query};
use hostling::throttle::Limits;
use hostling_benches::jobs::{millis, work};
use hostling_benches::percentile;
use hostling_benches::queue::{Queue, Route, busy_share, finish, steady};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::ours::{JOB, Ours, client, node, request, spec};

/// Long enough for nodes to have connected and heard of each other.
const SETTLE: Duration = Duration::from_millis(1500);

static LAST_ENDING: Mutex<Option<Instant>> = Mutex::new(None);

/// A job whose runs take from 20 to 200 ms, the same in each sample.
fn uneven(key: &str) -> JobSpec {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    JobSpec::new(key, |_| async {
        let number = RUNS.fetch_add(1, Ordering::Relaxed) as u64;
        sleep(Duration::from_millis(20 + number * 67 % 181)).await;
        *LAST_ENDING.lock().unwrap() = Some(Instant::now());
        work();
        Ok(())
    })
}

/// The milliseconds to enqueue and finish 500 uneven runs.
pub async fn burst(route: &Route, nodes: usize) -> f64 {
    let mut hosts = Vec::new();
    for _ in 0..nodes {
        hosts.push(node(&route.url, [uneven(JOB)]).await);
    }
    let ours = Ours::with_nodes(route, hosts).await;
    sleep(SETTLE).await;
    let began = Instant::now();
    ours.enqueue_many(500).await;
    (finish(&ours, 500).await - began).as_secs_f64() * 1e3
}

/// Runs a second of a job with a limit of 10, whose runs take 20 ms.
pub async fn limited_job(route: &Route) -> f64 {
    let node = node(&route.url, [spec(JOB).max_concurrency(10)]).await;
    let ours = Ours::with_nodes(route, vec![node]).await;
    busy_share(&ours, 10).await.1
}

/// Starts a second with 100 callers, under `limits` that never hold them back.
pub async fn throttle_starts(route: &Route, limits: Limits) -> f64 {
    static STARTS: AtomicUsize = AtomicUsize::new(0);
    let mut host = node(&route.url, []).await;
    let throttle = ClusterThrottle::register(&host.scheduler(), "api", limits).unwrap();
    host.start().await.unwrap();
    let mut callers = JoinSet::new();
    for throttle in vec![throttle; 100] {
        callers.spawn(async move {
            loop {
                let call = async { STARTS.fetch_add(1, Ordering::Relaxed) };
                throttle.run(call).await.unwrap();
            }
        });
    }
    let rate = growth(Duration::from_secs(3), || STARTS.load(Ordering::Relaxed)).await;
    callers.shutdown().await;
    rate
}

/// Statements a second from a node with one job and nothing to do.
pub async fn idle_statements(route: &Route) -> f64 {
    let mut host = node(&route.url, [spec(JOB)]).await;
    host.start().await.unwrap();
    let proxy = route.proxy.as_ref().expect("the proxy does the counting");
    // A node counts as idle 5 s after its own start.
    tokio::time::sleep(Duration::from_secs(5)).await;
    growth(Duration::from_secs(30), || proxy.statements()).await
}

/// How much `count` grows in a second, once things have settled.
async fn growth(window: Duration, count: impl Fn() -> usize) -> f64 {
    sleep(SETTLE).await;
    let (began, before) = (Instant::now(), count());
    sleep(window).await;
    (count() - before) as f64 / began.elapsed().as_secs_f64()
}

/// The steady rate, while 10,000 jobs of a program that is not running each have a run waiting.
pub async fn beside_other_jobs(route: &Route) -> f64 {
    let keys = Vec::from_iter((0..10_000).map(|number| format!("other-{number}")));
    let other = node(&route.direct, keys.iter().map(|key| spec(key))).await;
    let requests = keys.iter().map(|key| request(key, 0));
    other.scheduler().enqueue_many(requests).await.unwrap();
    drop(other);
    steady::<Ours>(route).await
}

/// With a million runs waiting: the milliseconds for a page of runs, one of jobs, and the overview.
pub async fn pages(route: &Route) -> [f64; 3] {
    let stopped = node(&route.direct, [spec(JOB)]).await;
    let requests = (0..1_000_000).map(|number| request(JOB, number));
    stopped.scheduler().enqueue_many(requests).await.unwrap();
    let client = client(&route.url);
    let page = || Query::all().limit(50);
    [
        median_millis(async || client.runs(page()).await.unwrap()).await,
        median_millis(async || client.jobs(page()).await.unwrap()).await,
        median_millis(async || client.overview().await.unwrap()).await,
    ]
}

async fn median_millis<T>(call: impl AsyncFn() -> T) -> f64 {
    let mut times = Vec::new();
    for _ in 0..7 {
        times.push(millis(call()).await);
    }
    percentile(&mut times, 50.0)
}

/// A client awaits one uneven run of each of 1,000 jobs. Gives the milliseconds until it has every
/// outcome, from the call to enqueue and from the end of the last run.
pub async fn await_many_jobs(route: &Route) -> [f64; 2] {
    let keys = Vec::from_iter((1..1000).map(|n| format!("job-{n}")).chain([JOB.into()]));
    let node = node(&route.url, keys.iter().map(|key| uneven(key))).await;
    let ours = Ours::with_nodes(route, vec![node]).await;
    sleep(SETTLE).await;
    let began = Instant::now();
    let requests = keys.iter().map(|key| request(key, 0));
    let runs = ours.client.enqueue_many(requests).await.unwrap();
    let waits = runs
        .into_iter()
        .map(|run| async move { run.outcome().await.unwrap() });
    JoinSet::from_iter(waits).join_all().await;
    let last_ending = LAST_ENDING.lock().unwrap().expect("a run has ended");
    [began, last_ending].map(|since| since.elapsed().as_secs_f64() * 1e3)
}
