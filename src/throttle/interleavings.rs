//! No order of threads loses a wake-up in a throttle.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use super::{Backlog, Limits, Throttle, ThrottleError};
use crate::sync::{explore, spawn_thread};

fn at_once(limit: u32) -> Limits {
    Limits::new().max_concurrency(limit)
}

/// A call that has taken its place in line, with a waker that wakes nobody.
fn queued(
    throttle: &Throttle,
) -> Pin<Box<impl Future<Output = Result<(), ThrottleError>> + use<>>> {
    let throttle = throttle.clone();
    let mut call = Box::pin(async move { throttle.run(async {}).await });
    let poll = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    assert!(poll.is_pending());
    call
}

/// Makes a call on another thread, and checks that `limited` runs no other meanwhile.
fn spawn_call(throttle: &Throttle, limited: &Throttle) {
    let (throttle, limited) = (throttle.clone(), limited.clone());
    spawn_thread(async move {
        let running = throttle.run(async { limited.stats().running }).await;
        assert_eq!(running, Ok(1));
    });
}

#[test]
fn each_call_that_ends_wakes_the_next() {
    explore(async || {
        let throttle = Throttle::new(at_once(1)).unwrap();
        (0..3).for_each(|_| spawn_call(&throttle, &throttle));
    });
}

#[test]
fn a_waiter_that_is_dropped_as_its_turn_comes_passes_it_on() {
    explore(async || {
        let throttle = Throttle::new(at_once(1)).unwrap();
        let permit = throttle.try_acquire().unwrap();
        let quitter = queued(&throttle);
        spawn_call(&throttle, &throttle);
        spawn_thread(async { drop(quitter) });
        drop(permit);
    });
}

#[test]
fn a_waiter_that_moves_to_another_task_is_woken_there() {
    explore(async || {
        let throttle = Throttle::new(at_once(1)).unwrap();
        let permit = throttle.try_acquire().unwrap();
        let call = queued(&throttle);
        spawn_thread(async { call.await.unwrap() });
        drop(permit);
    });
}

#[test]
fn a_raised_limit_wakes_all_that_now_fit() {
    explore(async || {
        let throttle = Throttle::new(at_once(1)).unwrap();
        let _permit = throttle.try_acquire().unwrap();
        let all_in = Arc::new(shuttle::sync::Barrier::new(4));
        for _ in 0..3 {
            let (throttle, all_in) = (throttle.clone(), all_in.clone());
            spawn_thread(async move {
                throttle.run(async { all_in.wait() }).await.unwrap();
            });
        }
        throttle.set_limits(at_once(4)).unwrap();
        all_in.wait();
    });
}

#[test]
fn children_take_turns_at_their_parent_though_one_gives_up_there() {
    explore(async || {
        let parent = Throttle::new(at_once(1)).unwrap();
        let children = [(); 2].map(|()| parent.child(at_once(1)).unwrap());
        let permit = parent.try_acquire().unwrap();
        let quitter = queued(&children[0]);
        children.iter().for_each(|it| spawn_call(it, &parent));
        spawn_thread(async { drop(quitter) });
        drop(permit);
    });
}

#[test]
fn shutdown_wakes_the_waiters_that_it_refuses_and_ends_with_the_last_call() {
    explore(async || {
        let throttle = Throttle::new(at_once(1)).unwrap();
        let permit = throttle.try_acquire().unwrap();
        let waiter = throttle.clone();
        spawn_thread(async move {
            waiter.acquire().await.unwrap_err();
            drop(permit);
        });
        throttle.shutdown(Backlog::Drop).await;
        assert_eq!(throttle.stats().running, 0);
    });
}
