//! What the throttle and the executor build their wake-ups from. In unit tests these are
//! stand-ins, at which shuttle may switch threads, so those two work there only inside `explore`.

#[cfg(test)]
mod model;

#[cfg(test)]
pub(crate) use model::*;
#[cfg(not(test))]
pub(crate) use {
    futures_util::task::AtomicWaker,
    parking_lot::{Mutex, MutexGuard},
    std::sync::atomic::AtomicU8,
    tokio::{sync::Notify, task_local},
};

#[cfg(not(test))]
pub(crate) fn spawn(
    runtime: &tokio::runtime::Handle,
    task: impl Future<Output = ()> + Send + 'static,
) {
    runtime.spawn(task);
}
