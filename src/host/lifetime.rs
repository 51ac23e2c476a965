//! Where a host is in its life, and the way to ask it to stop.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::clock::alarm;

const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);

/// Follows a host through start-up and shutdown, and can ask it to stop.
///
/// Clones follow the same host, and do not keep its services alive. Every wait is cancel safe, and
/// ends if the host is dropped.
#[derive(Clone)]
pub struct Lifetime {
    shared: Arc<SharedLifetime>,
}

#[derive(Default)]
struct SharedLifetime {
    /// The lock also orders a stop request against the announcement of `started`.
    shutdown: Mutex<Shutdown>,
    started: Milestone,
    stopping: Milestone,
    stopped: Milestone,
    abandon_start: CancellationToken,
}

#[derive(Default)]
struct Shutdown {
    timeout: Option<Duration>,
    deadline: Option<Instant>,
}

/// A token, with an atomic flag so that readers need not take the token's lock.
#[derive(Default)]
struct Milestone {
    happened: AtomicBool,
    token: CancellationToken,
}

impl Lifetime {
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    pub(super) fn new() -> Self {
        Self {
            shared: Arc::default(),
        }
    }

    /// Waits until every service has started. Returns `false` if the host began to stop first.
    pub async fn started(&self) -> bool {
        tokio::select! {
            biased;
            () = self.shared.started.token.cancelled() => true,
            () = self.stopping() => self.is_started(),
        }
    }

    /// Waits until shutdown begins.
    pub async fn stopping(&self) {
        self.shared.stopping.token.cancelled().await;
    }

    /// Waits until every service has stopped or been aborted.
    pub async fn stopped(&self) {
        self.shared.stopped.token.cancelled().await;
    }

    /// Begins a graceful shutdown, and returns at once. Asking again changes nothing.
    pub fn stop(&self) {
        {
            let mut shutdown = self.shared.shutdown.lock();
            if shutdown.deadline.is_none() {
                let timeout = shutdown.timeout.unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT);
                shutdown.deadline = Some(alarm::deadline(Instant::now(), timeout));
                self.shared.stopping.happened.store(true, Ordering::Release);
            }
        }
        if !self.is_started() {
            self.shared.abandon_start.cancel();
        }
        self.shared.stopping.token.cancel();
    }

    /// Whether start-up was completed. It stays true during and after shutdown.
    pub fn is_started(&self) -> bool {
        self.shared.started.happened.load(Ordering::Acquire)
    }

    /// True from the instant of a stop request, a signal or a failure that stops the host.
    pub fn is_stopping(&self) -> bool {
        self.shared.stopping.happened.load(Ordering::Acquire)
    }

    /// Whether shutdown is over.
    pub fn is_stopped(&self) -> bool {
        self.shared.stopped.happened.load(Ordering::Acquire)
    }

    /// Once shutdown has begun, when the token of a service that is still stopping will fire.
    pub fn shutdown_deadline(&self) -> Option<Instant> {
        self.shared.shutdown.lock().deadline
    }

    /// How long all of shutdown may take.
    pub fn shutdown_timeout(&self) -> Duration {
        (self.shared.shutdown.lock().timeout).unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT)
    }

    pub(super) fn set_shutdown_timeout(&self, timeout: Duration) {
        self.shared.shutdown.lock().timeout = Some(timeout);
    }

    /// The deadline for something that is told to stop now, with the host or by itself.
    pub(crate) fn stop_deadline(&self) -> Instant {
        (self.shutdown_deadline())
            .unwrap_or_else(|| alarm::deadline(Instant::now(), self.shutdown_timeout()))
    }

    /// Four fifths of the way from now to the [stop deadline](Self::stop_deadline). Work that is
    /// drained ends by then, which leaves the last fifth to the services that it was using.
    pub(crate) fn drain_deadline(&self) -> Instant {
        let deadline = self.stop_deadline();
        deadline - deadline.saturating_duration_since(Instant::now()) / 5
    }

    /// The token passed to start-up calls. A stop request fires it, unless start-up is over.
    pub(super) fn start_token(&self) -> &CancellationToken {
        &self.shared.abandon_start
    }

    /// A token that fires when shutdown begins. Firing it directly does not stop the host.
    pub(super) fn until_stopping(&self) -> CancellationToken {
        self.shared.stopping.token.child_token()
    }

    /// Announces `started`, unless a stop request came first.
    pub(super) fn announce_started(&self) -> bool {
        {
            let shutdown = self.shared.shutdown.lock();
            if shutdown.deadline.is_some() {
                return false;
            }
            self.shared.started.happened.store(true, Ordering::Release);
        }
        self.shared.started.token.cancel();
        true
    }

    pub(super) fn announce_stopped(&self) {
        self.stop();
        self.shared.stopped.happened.store(true, Ordering::Release);
        self.shared.stopped.token.cancel();
    }
}

impl fmt::Debug for Lifetime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lifetime")
            .field("started", &self.is_started())
            .field("stopping", &self.is_stopping())
            .field("stopped", &self.is_stopped())
            .finish()
    }
}
