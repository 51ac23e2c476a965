//! A gate is a named semaphore and rate limit for a whole cluster.
//! Singletons and cluster-wide throttles are built on them.

use std::any::Any;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::throttle::rate::Bucket;

/// What a gate enforces. Each caller brings it, so a deploy can change it.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(
    not(any(feature = "sqlite", feature = "postgres")),
    expect(dead_code, reason = "only a database reads it")
)]
pub(crate) struct GateLimits {
    /// How many permits there may be at once.
    pub(crate) limit: Option<u32>,
    pub(crate) rate: Option<Bucket>,
}

pub(crate) enum GateAnswer<T = GatePermit> {
    Admitted(T),
    /// Come back after this long.
    Wait(Duration),
}

/// A permit under a cluster-wide limit. Dropping it releases it.
pub(crate) struct GatePermit {
    /// Greater than that of every earlier permit of the gate.
    pub(crate) token: u64,
    /// Fires when the node can no longer be sure of keeping the permit.
    pub(crate) lost: CancellationToken,
    /// How long after that the permit is still not given to another.
    pub(crate) notice: Duration,
    pub(crate) _guard: Option<Box<dyn Any + Send + Sync>>,
}

impl GatePermit {
    /// For a process that shares nothing.
    pub(crate) fn alone() -> Self {
        Self {
            token: 1,
            lost: CancellationToken::new(),
            notice: Duration::ZERO,
            _guard: None,
        }
    }
}
