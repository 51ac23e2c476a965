//! A gate is a named semaphore and rate limit for a whole cluster.
//! Singletons and cluster-wide throttles are built on them.

use std::any::Any;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::throttle::rate::Bucket;

/// The limits that a gate enforces. Callers pass them with each request, so a deploy can change them.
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
    /// Try again after this long.
    Wait(Duration),
}

/// A permit under a cluster-wide limit. Dropping it releases it.
pub(crate) struct GatePermit {
    /// The fencing token: greater than the token of every earlier permit of the gate.
    pub(crate) token: u64,
    /// Fires when the node can no longer be sure of keeping the permit.
    pub(crate) lost: CancellationToken,
    /// How long after `lost` fires the permit is still not given to another node.
    pub(crate) notice: Duration,
    pub(crate) _guard: Option<Box<dyn Any + Send + Sync>>,
}

impl GatePermit {
    /// A permit for a process that has no database store. It is never lost.
    pub(crate) fn alone() -> Self {
        Self {
            token: 1,
            lost: CancellationToken::new(),
            notice: Duration::ZERO,
            _guard: None,
        }
    }
}
