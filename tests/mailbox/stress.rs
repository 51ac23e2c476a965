//! Real threads and real time, where a lost wake or a race with closing would show.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hostling::mailbox::Address;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::support::{Do, hosted, run, secs};

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_accepted_message_is_handled_though_senders_race_with_shutdown() {
    let _watchdog = crate::watchdog::start();
    for round in 0..30 {
        let (host, address, _) = hosted(4).await;
        let handled = Arc::new(AtomicU32::new(0));
        let mut senders = JoinSet::new();
        for _ in 0..4 {
            senders.spawn(send_until_closed(address.clone(), handled.clone()));
        }
        for _ in 0..round {
            address.call(Do::Count, secs(600)).await.unwrap();
        }
        host.stop().await.unwrap();
        let accepted: u32 = senders.join_all().await.into_iter().sum();
        assert_eq!(handled.load(Relaxed), accepted);
    }
}

async fn send_until_closed(address: Address<Do>, handled: Arc<AtomicU32>) -> u32 {
    let mut accepted = 0;
    loop {
        let handled = handled.clone();
        let count = run(move |_| _ = handled.fetch_add(1, Relaxed));
        match address.send(count).await {
            Ok(()) => accepted += 1,
            Err(_) => return accepted,
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_timer_is_cancelled_or_fires_but_never_both_and_never_early() {
    let _watchdog = crate::watchdog::start();
    let (_host, address, _) = hosted(4).await;
    let mut racers = JoinSet::new();
    for seed in 0..4 {
        let address = address.clone();
        racers.spawn(async move {
            let mut rng = fastrand::Rng::with_seed(seed);
            for _ in 0..300 {
                let (fired, mut has_fired) = mpsc::unbounded_channel();
                let (set, delay) = (Instant::now(), Duration::from_micros(rng.u64(..100)));
                let timer =
                    address.send_after(run(move |_| fired.send(set.elapsed()).unwrap()), delay);
                for _ in 0..rng.u8(..20) {
                    tokio::task::yield_now().await;
                }
                let cancelled = rng.bool() && timer.cancel().is_some();
                let fired_after = has_fired.recv().await;
                assert_eq!(fired_after.is_none(), cancelled);
                assert!(fired_after.is_none_or(|elapsed| elapsed >= delay));
            }
        });
    }
    racers.join_all().await;
}
