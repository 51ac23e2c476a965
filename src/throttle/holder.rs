//! Work that was admitted by a throttle and then calls that throttle itself.
//!
//! If all that hold its places did so, each would wait for the others. So the first such call asks
//! the work's owner to give its permit up.

use std::iter::successors;
use std::sync::Arc;

use tokio::sync::Notify;

use super::permit::Permit;
use super::shared::Shared;

tokio::task_local! {
    static HOLDER: Arc<Holder>;
}

pub(crate) struct Holder {
    throttle: Arc<Shared>,
    in_the_way: Notify,
}

impl Holder {
    pub(crate) fn of(permit: &Permit) -> Arc<Self> {
        Arc::new(Self {
            throttle: permit.shared.clone(),
            in_the_way: Notify::new(),
        })
    }

    pub(crate) fn scope<F: Future>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        HOLDER.scope(self.clone(), work)
    }

    /// Ends once a call of the work waits under a concurrency limit that the permit counts against.
    pub(crate) async fn in_the_way(&self) {
        self.in_the_way.notified().await;
    }
}

/// Tells this task's holder, if it has one, that a call has to wait for `throttle`.
pub(super) fn note_wait(throttle: &Shared) {
    _ = HOLDER.try_with(|holder| {
        let is_held = |level| levels(&holder.throttle).any(|held| std::ptr::eq(held, level));
        let is_limited =
            |level: &Shared| level.update(|state, _| state.limits().max_concurrency.is_some());
        if levels(throttle).any(|level| is_held(level) && is_limited(level)) {
            holder.in_the_way.notify_one();
        }
    });
}

fn levels(throttle: &Shared) -> impl Iterator<Item = &Shared> {
    successors(Some(throttle), |it| it.parent.as_deref())
}
