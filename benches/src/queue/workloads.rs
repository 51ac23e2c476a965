//! The workloads that every contender runs. `peers/queue/graphile.js` has its own copy of them.

use std::env;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::job::{take_time, time_spent};
use super::{Load, Queue, RUN_TIME, Route, round_trip};
use crate::jobs::{calls, drained, probe};
use crate::percentile;

/// How many runs may go at once under [`Load::Busy`].
pub const PLACES: usize = 50;
const CALLERS: usize = 64;
const WARM_UP: Duration = Duration::from_millis(700);
const WINDOW: Duration = Duration::from_secs(3);
const PROBES: usize = 60;
const WARM_UP_PROBES: usize = 40;
const BATCH: usize = 10_000;

/// Runs finished a second, while each caller enqueues one at a time.
pub async fn steady<Q: Queue>(route: &Route) -> f64 {
    let queue = Arc::new(Q::start(route, Load::Steady).await);
    // This opens the connections and prepares the statements.
    call_for(WARM_UP, &queue).await;
    call_for(WINDOW, &queue).await
}

/// The clock runs until the last run has finished, so a backlog earns nothing.
async fn call_for(time: Duration, queue: &Arc<impl Queue>) -> f64 {
    let (began, before) = (Instant::now(), calls());
    let callers = JoinSet::from_iter((0..CALLERS).map(|_| {
        let queue = queue.clone();
        async move {
            let mut runs = 0;
            while began.elapsed() < time {
                queue.enqueue(runs).await;
                runs += 1;
            }
            runs
        }
    }));
    let runs: usize = callers.join_all().await.into_iter().sum();
    runs as f64 / (finish(&**queue, before + runs).await - began).as_secs_f64()
}

/// When the job had been called that many times in all, and every ending was committed.
pub async fn finish(queue: &impl Queue, calls: usize) -> Instant {
    drained(calls, async || queue.unfinished().await).await
}

/// The median milliseconds from the call to enqueue until the run starts, and until it returns.
pub async fn idle<Q: Queue>(route: &Route) -> [f64; 2] {
    let queue = Q::start(route, Load::Idle).await;
    warm_up(&queue).await;
    probe_medians(&queue, route).await
}

/// Enough single runs for each of a pool's connections to have prepared its statements.
async fn warm_up(queue: &impl Queue) {
    for number in 0..WARM_UP_PROBES {
        probe(queue.enqueue(number)).await;
    }
}

async fn probe_medians(queue: &impl Queue, route: &Route) -> [f64; 2] {
    let distance = round_trip() * u32::from(route.url != route.direct);
    let (mut starts, mut enqueues) = (Vec::new(), Vec::new());
    for number in 0..PROBES {
        // Long enough to be idle again, and uneven so as not to fall in step with a poll.
        sleep(Duration::from_millis(20 + number as u64 * 7 % 17) + distance * 10).await;
        let (start, enqueue) = probe(queue.enqueue(number)).await;
        starts.push(start);
        enqueues.push(enqueue);
    }
    [starts, enqueues].map(|mut times| percentile(&mut times, 50.0))
}

/// The share of the places that a backlog keeps busy.
pub async fn busy<Q: Queue>(route: &Route) -> f64 {
    let queue = Q::start(route, Load::Busy).await;
    busy_share(&queue, PLACES).await.0
}

/// Under a backlog of runs that take time: the share of `places` in use, and runs begun a second.
pub async fn busy_share(queue: &impl Queue, places: usize) -> (f64, f64) {
    take_time();
    // Half as many again as could be run, so that the backlog lasts.
    let turns = (WARM_UP + WINDOW).div_duration_f64(RUN_TIME) * 1.5;
    probe(queue.enqueue_many(places * turns as usize)).await;
    sleep(WARM_UP).await;
    let (from, before) = (Instant::now(), calls());
    sleep(WINDOW).await;
    let (to, runs) = (Instant::now(), calls() - before);
    sleep(RUN_TIME * 5).await;
    let share = time_spent(from, to).div_duration_f64(to - from) / places as f64;
    assert!(share <= 1.0, "more than {places} runs went at once");
    (share, runs as f64 / (to - from).as_secs_f64())
}

/// How many runs pass through under an old snapshot: 300,000, or `BENCH_PINNED_RUNS`.
pub fn pinned_runs() -> usize {
    let runs = env::var("BENCH_PINNED_RUNS").map_or(Ok(300_000), |runs| runs.parse());
    runs.expect("BENCH_PINNED_RUNS is a number")
}

/// While what `pin` returns holds a snapshot, [`pinned_runs`] pass through.
///
/// Gives the last batch's runs a second, and the median milliseconds to a start after and before.
pub async fn pinned<Q: Queue>(route: &Route, pin: impl Future) -> [f64; 3] {
    let queue = Q::start(route, Load::Batches).await;
    warm_up(&queue).await;
    let [unpinned_start, _] = probe_medians(&queue, route).await;

    let _snapshot = pin.await;
    let mut rate = f64::NAN;
    for _ in 0..pinned_runs().div_ceil(BATCH) {
        let (began, before) = (Instant::now(), calls());
        queue.enqueue_many(BATCH).await;
        rate = BATCH as f64 / (finish(&queue, before + BATCH).await - began).as_secs_f64();
    }
    let [pinned_start, _] = probe_medians(&queue, route).await;
    [rate, pinned_start, unpinned_start]
}
