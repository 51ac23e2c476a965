//! A thread that wakes tasks on time.
//!
//! tokio's timer is 1 to 2 ms late, and one blocked task can stall it. This thread is only an
//! extra waker: it decides nothing, so a wake that comes too soon, as under paused time, is
//! harmless.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

static STATE: Mutex<TimerState> = Mutex::new(TimerState {
    wakers: BTreeMap::new(),
    next_id: 0,
    thread: Thread::Absent,
});
static EARLIER: Condvar = Condvar::new();

struct TimerState {
    wakers: BTreeMap<(Instant, u64), Waker>,
    next_id: u64,
    thread: Thread,
}

enum Thread {
    Absent,
    Idle,
    BusyUntil(Instant),
}

/// A request to wake a task, withdrawn when dropped.
#[derive(Debug)]
pub(super) struct WakeRequest {
    key: (Instant, u64),
    waker: Waker,
}

impl WakeRequest {
    pub(super) fn new(at: Instant, waker: &Waker) -> Self {
        let mut state = STATE.lock();
        let key = (at, state.next_id);
        state.next_id += 1;
        state.wakers.insert(key, waker.clone());
        match state.thread {
            Thread::BusyUntil(planned) if planned <= at => {}
            Thread::Absent => {
                let thread = std::thread::Builder::new().name("hostling-timer".into());
                // Without the thread, tokio's timer still ends every wait.
                if thread.spawn(wake_when_due).is_ok() {
                    state.thread = Thread::BusyUntil(at);
                }
            }
            _ => {
                state.thread = Thread::BusyUntil(at);
                EARLIER.notify_one();
            }
        }
        let waker = waker.clone();
        Self { key, waker }
    }

    /// Whether this request is still going to wake that task.
    pub(super) fn will_wake(&self, waker: &Waker, now: Instant) -> bool {
        now < self.key.0 && self.waker.will_wake(waker)
    }
}

impl Drop for WakeRequest {
    fn drop(&mut self) {
        // `self.waker` outlives the lock, so no task is freed while it is held.
        STATE.lock().wakers.remove(&self.key);
    }
}

fn wake_when_due() {
    let mut state = STATE.lock();
    loop {
        let Some(first) = state.wakers.first_entry() else {
            state.thread = Thread::Idle;
            EARLIER.wait(&mut state);
            continue;
        };
        let at = first.key().0;
        if at <= Instant::now() {
            let waker = first.remove();
            MutexGuard::unlocked(&mut state, || waker.wake());
        } else {
            state.thread = Thread::BusyUntil(at);
            EARLIER.wait_until(&mut state, at);
        }
    }
}
