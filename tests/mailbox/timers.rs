use std::sync::Arc;
use std::time::Duration;

use hostling::mailbox::{Address, Timer};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::support::{Do, hosted, run, secs, send_all, settle};

const NOON: Timestamp = Timestamp::constant(1_893_499_200, 0);

#[tokio::test(start_paused = true)]
async fn timers_fire_by_deadline_and_then_in_the_order_set() {
    let (_host, address, journal) = hosted(8).await;
    address.send_after(Do::Note("d"), secs(30));
    settle().await;
    for name in ["a", "b", "c"] {
        address.send_after(Do::Note(name), secs(10));
    }
    sleep(secs(60)).await;
    assert_eq!(journal.take(), "a@10 b@10 c@10 d@30");
}

#[tokio::test(start_paused = true)]
async fn a_timer_tells_what_is_left_until_it_fires_or_is_cancelled() {
    let (_host, address, journal) = hosted(8).await;
    let kept = address.send_after(Do::Note("kept"), secs(10));
    let cancelled = address.send_after(Do::Note("cancelled"), secs(10));
    sleep(secs(3)).await;
    assert_eq!(kept.remaining(), Some(secs(7)));
    assert_eq!(cancelled.clone().cancel(), Some(secs(7)));
    assert_eq!((cancelled.remaining(), cancelled.cancel()), (None, None));
    sleep(secs(60)).await;
    assert_eq!((kept.remaining(), kept.cancel()), (None, None));
    assert_eq!(journal.take(), "kept@10");
}

#[tokio::test(start_paused = true)]
async fn a_spent_handle_cannot_touch_a_later_timer() {
    let (_host, address, journal) = hosted(8).await;
    let spent = address.send_after(Do::Note("first"), secs(1));
    spent.cancel();
    address.send_after(Do::Note("second"), secs(2));
    assert_eq!(spent.cancel(), None);
    sleep(secs(5)).await;
    assert_eq!(journal.take(), "second@2");
}

#[tokio::test(start_paused = true)]
async fn a_due_timer_can_be_cancelled_until_the_handler_has_it() {
    let (_host, address, journal) = hosted(8).await;
    address.send(Do::Sleep(10)).await.unwrap();
    let timer = address.send_after(Do::Note("timeout"), secs(1));
    sleep(secs(5)).await;
    assert_eq!(timer.cancel(), Some(Duration::ZERO));
    sleep(secs(60)).await;
    assert_eq!(journal.take(), "");
}

#[tokio::test(start_paused = true)]
async fn a_due_timer_keeps_its_turn_in_a_full_mailbox() {
    let (host, address, journal) = hosted(1).await;
    host.simulate_clock(NOON);
    send_all(&address, [Do::Sleep(10), Do::Note("before")]).await;
    address.send_after(Do::Note("delayed"), secs(3));
    address.send_at(Do::Note("dated"), NOON + secs(2));
    address.send(Do::Note("after")).await.unwrap();
    settle().await;
    assert_eq!(journal.take(), "before@10 dated@10 delayed@10 after@10");
}

#[tokio::test(start_paused = true)]
async fn an_interval_keeps_its_beat_and_merges_missed_ticks() {
    let (_host, address, journal) = hosted(8).await;
    let interval = address
        .send_interval(|| Do::Note("tick"), secs(10))
        .unwrap();
    address.send_after(Do::Sleep(32), secs(21));
    sleep(secs(74)).await;
    assert_eq!(interval.cancel(), Some(secs(6)));
    sleep(secs(60)).await;
    assert_eq!(journal.take(), "tick@10 tick@20 tick@53 tick@60 tick@70");
}

#[tokio::test(start_paused = true)]
async fn dates_follow_the_hosts_clock_and_delays_do_not() {
    let (host, address, journal) = hosted(8).await;
    let clock = host.simulate_clock(NOON);
    let dated = address.send_at(Do::Note("dated"), NOON + secs(100));
    address.send_after(Do::Note("delayed"), secs(100));
    address.send_at(Do::Note("past"), NOON - secs(100));
    sleep(secs(10)).await;
    clock.step(SignedDuration::from_secs(-50));
    assert_eq!(dated.remaining(), Some(secs(140)));
    sleep(secs(110)).await;
    clock.step(SignedDuration::from_hours(1));
    settle().await;
    assert_eq!(journal.take(), "past@0 delayed@100 dated@120");
}

#[tokio::test(start_paused = true)]
async fn extreme_times_neither_panic_nor_fire_early() {
    let (_host, address, journal) = hosted(8).await;
    let never = [
        address.send_after(Do::Note("delayed"), Duration::MAX),
        address.send_at(Do::Note("dated"), Timestamp::MAX),
        address
            .send_interval(|| Do::Note("tick"), Duration::MAX)
            .unwrap(),
    ];
    address.send_at(Do::Note("long-ago"), Timestamp::MIN);
    sleep(secs(1000)).await;
    assert_eq!(journal.take(), "long-ago@0");
    assert!(
        never
            .iter()
            .all(|timer| timer.remaining() > Some(secs(3_000_000_000)))
    );

    let error = address
        .send_interval(|| Do::Note("tick"), Duration::ZERO)
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the period of `send_interval` must be more than zero"
    );
}

#[tokio::test(start_paused = true)]
async fn a_message_may_use_the_address_when_it_is_dropped() {
    struct Farewell(Address<Do>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.send_after(Do::Note("farewell"), Duration::ZERO);
        }
    }
    let (host, address, journal) = hosted(8).await;
    let holding_one = || {
        let farewell = Farewell(address.clone());
        run(move |_| drop(farewell))
    };
    address.send_after(holding_one(), secs(5)).cancel();
    address.send_after(holding_one(), secs(5));
    host.stop().await.unwrap();
    address.send_after(holding_one(), secs(5));
    address.try_send(holding_one()).unwrap_err();
    assert_eq!(journal.take(), "farewell@0 terminate@0");
}

#[tokio::test(start_paused = true)]
async fn among_many_timers_exactly_the_uncancelled_fire_in_order() {
    let (_host, address, _) = hosted(1).await;
    let fired = Arc::new(Mutex::new(Vec::new()));
    let mut rng = fastrand::Rng::with_seed(5);
    let mut live: Vec<(u64, u32, Timer<Do>)> = Vec::new();
    for number in 0..30_000 {
        let (due, fired) = (rng.u64(1..500), fired.clone());
        let message = run(move |_| fired.lock().push((due, number)));
        live.push((due, number, address.send_after(message, secs(due))));
        if rng.u8(..10) < 8 {
            let (due, _, timer) = live.swap_remove(rng.usize(..live.len()));
            assert_eq!(timer.cancel(), Some(secs(due)));
        }
    }
    sleep(secs(500)).await;
    let mut expected: Vec<_> = live.iter().map(|&(due, number, _)| (due, number)).collect();
    expected.sort_unstable();
    assert_eq!(*fired.lock(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_timer_behind_a_crowd_of_cancelled_ones_fires_on_time() {
    let (_host, address, journal) = hosted(1).await;
    address.send_after(Do::Note("kept"), secs(20));
    let crowd: Vec<_> = (0..10_000)
        .map(|_| address.send_after(Do::Fail, secs(10)))
        .collect();
    settle().await;
    assert!(crowd.iter().all(|timer| timer.cancel().is_some()));
    sleep(secs(60)).await;
    assert_eq!(journal.take(), "kept@20");
}

#[tokio::test(start_paused = true)]
async fn a_date_that_has_passed_overtakes_nothing() {
    let (host, address, journal) = hosted(8).await;
    host.simulate_clock(NOON);
    address.send(Do::Sleep(10)).await.unwrap();
    address.send_after(Do::Note("delayed"), secs(1));
    sleep(secs(2)).await;
    address.send(Do::Note("sent")).await.unwrap();
    address.send_at(Do::Note("past"), NOON - secs(100));
    sleep(secs(10)).await;
    assert_eq!(journal.take(), "delayed@10 sent@10 past@10");
}

#[tokio::test(start_paused = true)]
async fn dates_that_a_clock_step_makes_due_cost_a_drain_no_message() {
    let (host, address, journal) = hosted(8).await;
    let clock = host.simulate_clock(NOON);
    address.send_at(Do::Note("dated"), NOON + secs(100));
    let step = run(move |_| clock.step(SignedDuration::from_hours(1)));
    send_all(&address, [Do::Sleep(10), step, Do::Note("accepted")]).await;
    host.stop().await.unwrap();
    assert_eq!(journal.take(), "dated@10 accepted@10 terminate@10");
}
