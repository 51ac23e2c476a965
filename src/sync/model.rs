//! Stand-ins that let shuttle choose how threads interleave, and report a lost wake-up as a
//! deadlock. Shuttle takes every atomic operation as sequentially consistent.

use std::cell::RefCell;
use std::task::Waker;

use shuttle::future::block_on;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
pub(crate) use shuttle::sync::MutexGuard;
pub(crate) use shuttle::sync::atomic::AtomicU8;
use shuttle::thread::{self, JoinHandle, LocalKey};
use shuttle::{Config, Runner};
use tokio::runtime::{Builder, Handle};
use tokio::sync::futures::Notified;

const SEED: u64 = 1;
/// For each of the two schedulers.
const SCHEDULES: usize = 1000;
/// A bug that takes this many well-placed switches is found with a known probability.
const DEPTH: usize = 3;

std::thread_local! {
    /// All of shuttle's threads run on one of the system's, and so share this.
    static TASKS: RefCell<Vec<JoinHandle<()>>> = RefCell::default();
}

/// Runs `test` under many schedules, the same ones each time, until all that it spawned has ended.
///
/// Time stands still and tokio's own tasks are never polled, so no timer can hide a lost wake-up.
pub(crate) fn explore(test: impl AsyncFn() + Copy + Send + Sync + 'static) {
    let once = move || {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let _entered = runtime.enter();
        block_on(test());
        join_all();
    };
    let mut config = Config::new();
    config.stack_size = 1 << 18;
    config.silence_warnings = true;
    let random = RandomScheduler::new_from_seed(SEED, SCHEDULES);
    Runner::new(random, config.clone()).run(once);
    Runner::new(PctScheduler::new_from_seed(SEED, DEPTH, SCHEDULES), config).run(once);
}

/// Gives the task a thread of its own, which it may block.
pub(crate) fn spawn_thread(task: impl Future<Output = ()> + Send + 'static) {
    let task = thread::spawn(|| block_on(task));
    TASKS.with_borrow_mut(|tasks| tasks.push(task));
}

/// Waits for every thread that has been spawned.
pub(crate) fn join_all() {
    while let Some(task) = TASKS.with_borrow_mut(Vec::pop) {
        task.join().unwrap();
    }
}

pub(crate) fn spawn(_: &Handle, task: impl Future<Output = ()> + Send + 'static) {
    spawn_thread(task);
}

/// Lets another thread run here. Unlike a yield, it does not lower this one's priority.
pub(crate) fn switch() {
    thread::sleep(std::time::Duration::ZERO);
}

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(|it| it.into_inner())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Notify(tokio::sync::Notify);

impl Notify {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn notified(&self) -> Notified<'_> {
        switch();
        self.0.notified()
    }

    pub(crate) fn notify_waiters(&self) {
        switch();
        self.0.notify_waiters();
    }
}

#[derive(Debug)]
pub(crate) struct AtomicWaker(futures_util::task::AtomicWaker);

impl AtomicWaker {
    pub(crate) fn new() -> Self {
        Self(futures_util::task::AtomicWaker::new())
    }

    pub(crate) fn register(&self, waker: &Waker) {
        switch();
        self.0.register(waker);
    }

    pub(crate) fn wake(&self) {
        switch();
        self.0.wake();
    }
}

/// Tokio's would be shared by all of shuttle's threads. Each task has one of those to itself.
pub(crate) struct TaskLocal<T: 'static>(pub(crate) &'static LocalKey<RefCell<Option<T>>>);

macro_rules! task_local {
    (static $name:ident: $value:ty;) => {
        static $name: $crate::sync::TaskLocal<$value> = {
    shuttle::thread_local!(static SLOT: std::cell::RefCell<Option<$value>> = None.into());
            $crate::sync::TaskLocal(&SLOT)
        };
    };
}
pub(crate) use task_local;

impl<T> TaskLocal<T> {
    pub(crate) async fn scope<F: Future>(&self, value: T, work: F) -> F::Output {
        self.0.with(|slot| slot.replace(Some(value)));
        work.await
    }

    pub(crate) fn sync_scope<R>(&self, value: T, work: impl FnOnce() -> R) -> R {
        self.0.with(|slot| slot.replace(Some(value)));
        work()
    }

    pub(crate) fn with<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        self.try_with(read).expect("it is in scope")
    }

    pub(crate) fn try_with<R>(&self, read: impl FnOnce(&T) -> R) -> Result<R, ()> {
        let found = self.0.try_with(|slot| slot.borrow().as_ref().map(read));
        found.ok().flatten().ok_or(())
    }
}
