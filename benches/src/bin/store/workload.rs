//! What every contender is asked to do, and how it is timed.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use hostling_benches::percentile;
use tokio::sync::Notify;
use tokio::time::sleep;

/// Each carries its number as data.
pub const RUNS: usize = 50_000;
const PROBES: usize = 300;
const WARM_UP: usize = 20;

static CALLS: AtomicUsize = AtomicUsize::new(0);
static CALLED: Notify = Notify::const_new();

/// The body of every job.
pub fn work() {
    CALLS.fetch_add(1, Ordering::Relaxed);
    CALLED.notify_one();
}

pub fn calls() -> usize {
    CALLS.load(Ordering::Relaxed)
}

pub async fn millis(work: impl Future) -> f64 {
    let began = Instant::now();
    work.await;
    began.elapsed().as_secs_f64() * 1e3
}

pub async fn per_second(items: usize, work: impl Future) -> f64 {
    items as f64 / millis(work).await * 1e3
}

/// Waits until that many jobs have been called, and the database says that none is unfinished.
pub async fn drained(runs: usize, unfinished: impl AsyncFn() -> i64) {
    while calls() < runs {
        sleep(Duration::from_millis(1)).await;
    }
    while unfinished().await > 0 {
        sleep(Duration::from_millis(5)).await;
    }
}

/// The 99th percentile, in milliseconds, from the call to enqueue until the job is called.
pub async fn latency_p99(mut enqueue: impl AsyncFnMut(usize)) -> f64 {
    let mut latencies = Vec::new();
    for number in 0..WARM_UP + PROBES {
        sleep(Duration::from_millis(10)).await;
        let began = Instant::now();
        let called = async {
            CALLED.notified().await;
            began.elapsed()
        };
        let (latency, ()) = tokio::join!(called, enqueue(number));
        latencies.push(latency.as_secs_f64() * 1e3);
    }
    percentile(&mut latencies[WARM_UP..], 99.0)
}
