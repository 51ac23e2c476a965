//! How a background service holds up the services after it.

use tokio::sync::watch;

/// Lets a background service say that it is ready, from inside `execute`.
///
/// Give one clone to the service and one to [`ready_when`](crate::ServiceOptions::ready_when).
/// Each service needs its own. It is reset at each start.
///
/// ```
/// use hostling::{Host, ReadySignal, service_fn};
///
/// let warm = ReadySignal::new();
/// let signal = warm.clone();
/// let cache = service_fn("cache", |token| async move {
///     // Fill the cache, then:
///     signal.ready();
///     token.cancelled().await;
///     Ok(())
/// });
/// Host::new().add_hosted_service(cache).ready_when(warm);
/// ```
#[derive(Clone, Debug, Default)]
pub struct ReadySignal {
    ready: watch::Sender<bool>,
}

impl ReadySignal {
    /// A signal that has not been given.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets the services after this one start.
    pub fn ready(&self) {
        self.ready.send_replace(true);
    }

    pub(super) fn is_given(&self) -> bool {
        *self.ready.borrow()
    }

    pub(super) fn reset(&self) {
        self.ready.send_replace(false);
    }

    pub(super) async fn wait(&self) {
        // The wait fails only with no sender, and `self` is one.
        let _ = self.ready.subscribe().wait_for(|ready| *ready).await;
    }
}
