//! Starting and stopping many background services, each of which waits to be told to stop.
//!
//! Each contender is timed from its first allocation until everything is freed, and stops only once
//! every service is running. `SERVICES` in the environment changes their number.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use hostling::{BackgroundService, CancellationToken, Host, Result, async_trait};
use hostling_benches::{Bench, Row, resident_bytes};
use tokio::sync::Notify;
use tokio_graceful_shutdown::{SubsystemBuilder, SubsystemHandle, Toplevel};

static NOT_YET_RUNNING: AtomicUsize = AtomicUsize::new(0);
static ALL_RUNNING: Notify = Notify::const_new();
static STOPPED: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

fn main() {
    Bench::from_args()
        .rows([
            Row::lower("start-stop", "ms"),
            Row::lower("service-bytes", "B"),
        ])
        .ours(|| measure(ours))
        .peer("tokio-graceful-shutdown", || measure(graceful_shutdown))
        .run();
}

fn measure(contender: impl AsyncFnOnce(usize)) -> [f64; 2] {
    let count = std::env::var("SERVICES").map_or(10_000, |text| text.parse().unwrap());
    NOT_YET_RUNNING.store(count, Ordering::Relaxed);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (before, began) = (resident_bytes() as f64, Instant::now());
    runtime.block_on(contender(count));
    let millis = began.elapsed().as_secs_f64() * 1e3;
    assert_eq!(STOPPED.load(Ordering::Relaxed), count);
    let bytes = PEAK_BYTES.load(Ordering::Relaxed) as f64 - before;
    [millis, bytes / count as f64]
}

async fn work(told_to_stop: impl Future<Output = ()>) {
    if NOT_YET_RUNNING.fetch_sub(1, Ordering::Relaxed) == 1 {
        ALL_RUNNING.notify_one();
    }
    told_to_stop.await;
    STOPPED.fetch_add(1, Ordering::Relaxed);
}

async fn all_running() {
    ALL_RUNNING.notified().await;
    PEAK_BYTES.store(resident_bytes() as usize, Ordering::Relaxed);
}

struct Worker;

#[async_trait]
impl BackgroundService for Worker {
    async fn execute(&mut self, token: CancellationToken) -> Result<()> {
        work(token.cancelled()).await;
        Ok(())
    }
}

async fn ours(count: usize) {
    let mut host = Host::new();
    for _ in 0..count {
        host.add_hosted_service(Worker);
    }
    host.run_until(all_running()).await.unwrap();
}

async fn graceful_shutdown(count: usize) {
    async fn worker(handle: &mut SubsystemHandle) -> Result<()> {
        work(handle.on_shutdown_requested()).await;
        Ok(())
    }
    let top = Toplevel::new(async move |top: &mut SubsystemHandle| {
        for _ in 0..count {
            top.start(SubsystemBuilder::new("Worker", worker));
        }
        all_running().await;
        top.request_shutdown();
    });
    top.handle_shutdown_requests(Duration::from_secs(600))
        .await
        .unwrap();
}
