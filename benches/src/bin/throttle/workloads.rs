//! What each row measures. All run on tokio's default multi-threaded runtime.

use std::future::{pending, poll_fn};
use std::hint::black_box;
use std::pin::pin;
use std::sync::Mutex;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use hostling::throttle::{Limits, Throttle};
use hostling_benches::{bytes_per_item, cpu_time, resident_bytes};
use tokio::runtime::Runtime;
use tokio::task::{JoinSet, yield_now};

use crate::limiters::Limiter;

const SLOTS: u32 = 100;

/// An everyday rate that is checked on every call, with enough saved up that it never binds.
fn never_paced<L: Limiter>() -> L {
    L::limited(SLOTS, 1000, 10_000_000)
}

fn in_task<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let runtime = Runtime::new().unwrap();
    runtime.block_on(runtime.spawn(work)).unwrap()
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Nanoseconds for one admission and release.
pub fn uncontended<L: Limiter>() -> f64 {
    const CALLS: u32 = 5_000_000;
    let limiter = never_paced::<L>();
    in_task(async move {
        let began = Instant::now();
        for _ in 0..CALLS {
            black_box(&limiter).admit(async {}).await;
        }
        began.elapsed().as_nanos() as f64 / f64::from(CALLS)
    })
}

/// Millions of calls a second from 1,000 tasks, each yielding while admitted.
pub fn contended<L: Limiter>() -> f64 {
    const TASKS: u32 = 1000;
    const CALLS: u32 = 2000;
    let limiter = leak(never_paced::<L>());
    in_task(async move {
        let began = Instant::now();
        let task = |_| async move {
            for _ in 0..CALLS {
                limiter.admit(yield_now()).await;
            }
        };
        JoinSet::from_iter((0..TASKS).map(task)).join_all().await;
        f64::from(TASKS * CALLS) / began.elapsed().as_secs_f64() / 1e6
    })
}

/// For 10,000 tasks at 5,000 a second: milliseconds of CPU, the share of the rate reached, and the
/// share of starts that no later arrival overtook. It panics if the rate is exceeded.
pub fn backlog<L: Limiter>() -> [f64; 3] {
    const WAITERS: usize = 10_000;
    const RATE: u32 = 5000;
    /// hostling's default: 10 ms of the rate.
    const BURST: u32 = RATE / 100;
    let limiter = leak(L::limited(SLOTS, RATE, BURST));
    let began = Instant::now();
    let arrivals = leak(Mutex::new(0));
    let starts = leak(Mutex::new(Vec::with_capacity(WAITERS)));
    let waiter = move |_| async move {
        let arrival = std::sync::OnceLock::new();
        let work = async {
            let start = (*arrival.get().unwrap(), began.elapsed());
            starts.lock().unwrap().push(start);
        };
        let mut call = pin!(limiter.admit(work));
        // Numbered and first polled under one lock, so that the order of arrival is known.
        let first_poll = poll_fn(|cx| {
            let mut arrivals = arrivals.lock().unwrap();
            *arrivals += 1;
            arrival.get_or_init(|| *arrivals);
            Poll::Ready(call.as_mut().poll(cx))
        });
        if first_poll.await.is_pending() {
            call.await;
        }
    };
    let cpu = in_task(async move {
        let before = cpu_time();
        let tasks: Vec<_> = (0..WAITERS).map(waiter).map(tokio::spawn).collect();
        // Last first, so that joining does not add a wake-up to every start.
        for task in tasks.into_iter().rev() {
            task.await.unwrap();
        }
        cpu_time() - before
    });

    let starts: &[(usize, Duration)] = &starts.lock().unwrap();
    let (rate, burst) = (f64::from(RATE), f64::from(BURST));
    let (mut latest_arrival, mut in_order) = (0, 0);
    for (earlier, &(arrival, at)) in starts.iter().enumerate() {
        let allowed = burst + rate * at.as_secs_f64();
        assert!((earlier as f64) < allowed + rate / 1000.0, "above the rate");
        in_order += usize::from(arrival > latest_arrival);
        latest_arrival = latest_arrival.max(arrival);
    }
    let took = starts[WAITERS - 1].1 - starts[0].1;
    [
        cpu.as_secs_f64() * 1e3,
        100.0 * (WAITERS as f64 - burst) / took.as_secs_f64() / rate,
        100.0 * in_order as f64 / WAITERS as f64,
    ]
}

/// Resident bytes for each waiting call, with its future and its node in a `FuturesUnordered`.
pub fn waiter_bytes() -> f64 {
    const WAITERS: usize = 100_000;
    in_task(async {
        let throttle = Throttle::new(Limits::new().max_concurrency(1)).unwrap();
        let _running = throttle.acquire().await.unwrap();
        let before = resident_bytes();
        let calls = (0..WAITERS).map(|_| throttle.run(pending::<()>()));
        let mut calls: FuturesUnordered<_> = calls.collect();
        while throttle.stats().waiting < WAITERS {
            assert!(futures_util::poll!(calls.next()).is_pending());
            yield_now().await;
        }
        bytes_per_item(before, WAITERS)
    })
}
