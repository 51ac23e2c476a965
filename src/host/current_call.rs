//! Which service's code is running, so that it is never made to wait for itself.

use super::lifetime::Lifetime;

tokio::task_local! {
    static CURRENT: CurrentCall;
}

pub(super) struct CurrentCall {
    /// The `Node::key` of the service.
    pub(super) service: usize,
    /// The host whose start-up is waiting for this call, if any.
    pub(super) holds_up: Option<Lifetime>,
}

impl CurrentCall {
    pub(super) fn scope<F: Future>(self, call: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, call)
    }
}

pub(super) fn is_on(service: usize) -> bool {
    CURRENT.try_with(|call| call.service == service) == Ok(true)
}

/// Whether `host` cannot finish starting until the calling code has returned.
pub(crate) fn holds_up_start_up(host: &Lifetime) -> bool {
    let holds_up = |call: &CurrentCall| call.holds_up.as_ref().is_some_and(|it| it.is(host));
    CURRENT.try_with(holds_up) == Ok(true) && !host.is_started()
}
