//! The job that every durable queue runs, and how it is timed.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::percentile;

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
///
/// Returns when the question that got that answer was asked, which leaves out the cost of asking.
pub async fn drained(runs: usize, unfinished: impl AsyncFn() -> i64) -> Instant {
    while calls() < runs {
        sleep(Duration::from_millis(1)).await;
    }
    loop {
        let asked = Instant::now();
        if unfinished().await == 0 {
            return asked;
        }
        sleep(Duration::from_millis(5)).await;
    }
}

/// The milliseconds until the job is called, and until `enqueue` returns. Nothing else may be running.
pub async fn probe(enqueue: impl Future) -> (f64, f64) {
    let before = calls();
    let called = async {
        while calls() == before {
            let called = timeout(Duration::from_secs(60), CALLED.notified());
            called.await.expect("the job is called");
        }
    };
    tokio::join!(millis(called), millis(enqueue))
}

/// The 99th percentile, in milliseconds, from the call to enqueue until the job is called.
pub async fn latency_p99(mut enqueue: impl AsyncFnMut(usize)) -> f64 {
    let mut latencies = Vec::new();
    for number in 0..WARM_UP + PROBES {
        sleep(Duration::from_millis(10)).await;
        latencies.push(probe(enqueue(number)).await.0);
    }
    percentile(&mut latencies[WARM_UP..], 99.0)
}
