//! Work that was admitted by a throttle and then calls that throttle itself.
//!
//! If every permit holder did so, they would deadlock. So the first such call that has to wait asks
//! the work's owner to release its permit.

use std::sync::Arc;

use tokio::sync::Notify;

use super::permit::Permit;
use super::shared::SharedThrottle;

tokio::task_local! {
    static HOLDER: Arc<PermitHolder>;
}

pub(crate) struct PermitHolder {
    throttle: Arc<SharedThrottle>,
    blocks_own_call: Notify,
}

impl PermitHolder {
    pub(crate) fn of(permit: &Permit) -> Arc<Self> {
        Arc::new(Self {
            throttle: permit.shared.clone(),
            blocks_own_call: Notify::new(),
        })
    }

    pub(crate) fn scope<F: Future>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        HOLDER.scope(self.clone(), work)
    }

    /// Ends once a call of the work waits under a concurrency limit that the permit counts against.
    pub(crate) async fn blocks_own_call(&self) {
        self.blocks_own_call.notified().await;
    }
}

/// Wraps `work` so that it runs with this task's `PermitHolder`, on whichever thread it is called.
pub(crate) fn carry_over<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let holder = HOLDER.try_with(Arc::clone);
    move || match holder {
        Ok(holder) => HOLDER.sync_scope(holder, work),
        Err(_) => work(),
    }
}

/// Tells this task's holder, if it has one, that a call has to wait for `throttle`.
pub(super) fn note_wait(throttle: &SharedThrottle) {
    _ = HOLDER.try_with(|holder| {
        let is_held = |limit| {
            holder
                .throttle
                .concurrency_limits()
                .any(|held| held == limit)
        };
        if throttle.concurrency_limits().any(is_held) {
            holder.blocks_own_call.notify_one();
        }
    });
}
