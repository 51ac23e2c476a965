//! The job of the area `queue`, which returns at once unless it has been told to take time.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::jobs::work;

/// How long a run takes when it takes time.
pub const RUN_TIME: Duration = Duration::from_millis(20);

static TAKES_TIME: AtomicBool = AtomicBool::new(false);
/// When each such run began and ended.
static SPANS: Mutex<Vec<(Instant, Instant)>> = Mutex::new(Vec::new());

pub async fn job() {
    work();
    if TAKES_TIME.load(Ordering::Relaxed) {
        let began = Instant::now();
        sleep(RUN_TIME).await;
        SPANS.lock().unwrap().push((began, Instant::now()));
    }
}

pub(super) fn take_time() {
    TAKES_TIME.store(true, Ordering::Relaxed);
}

/// The time that runs which have ended spent between two instants, all added up.
pub(super) fn time_spent(from: Instant, to: Instant) -> Duration {
    let spans = SPANS.lock().unwrap();
    let within = |&(began, ended): &(Instant, Instant)| ended.min(to) - began.max(from);
    spans.iter().map(within).sum()
}
