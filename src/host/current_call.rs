//! Which service's code is running, so that it is never made to wait for itself.

use super::lifetime::Lifetime;
use super::ready::ReadySignal;

tokio::task_local! {
    static CURRENT: CurrentCall;
}

pub(super) struct CurrentCall {
    /// The key of its node.
    pub(super) service: usize,
    /// Set if that host's start-up waits for the call.
    pub(super) holds_up: Option<Lifetime>,
    /// Set if it waits only for this signal, and not for the call to return.
    pub(super) until: Option<ReadySignal>,
}

impl CurrentCall {
    pub(super) fn scope<F: Future>(self, call: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, call)
    }
}

pub(super) fn is_on(service: usize) -> bool {
    CURRENT.try_with(|call| call.service == service) == Ok(true)
}

/// Whether that host cannot finish starting until the calling code has returned.
pub(crate) fn holds_up_start_up(host: &Lifetime) -> bool {
    is_awaited_by(host, |until| until.is_none())
}

/// The same, or whether the calling task has yet to start that host, or to say that its service is
/// ready. It may still do that beside the calling code.
pub(crate) fn may_hold_up_start_up(host: &Lifetime) -> bool {
    host.is_being_set_up_here()
        || is_awaited_by(host, |until| !until.is_some_and(ReadySignal::is_given))
}

fn is_awaited_by(host: &Lifetime, until: impl Fn(Option<&ReadySignal>) -> bool) -> bool {
    let holds_up = |call: &CurrentCall| {
        call.holds_up.as_ref().is_some_and(|it| it.is(host)) && until(call.until.as_ref())
    };
    !host.is_started() && CURRENT.try_with(holds_up) == Ok(true)
}
