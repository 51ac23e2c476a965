//! Why a call did not run, and why a setting was refused.

/// Why a throttle gave no permit, or cut a call short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum ThrottleError {
    /// The queue was full, and its [`Overflow`](super::Overflow) strategy chose this call.
    #[error("the throttle's queue is full")]
    QueueFull,
    /// The call weighs more than the concurrency limit, the rate's burst or the window.
    #[error("the call weighs more than the throttle ever admits at once")]
    TooHeavy,
    /// The throttle has been shut down, or its host has stopped.
    #[error("the throttle has been shut down")]
    Stopped,
    /// A call that would not wait could not start at once.
    #[error("the throttle has no room at the moment")]
    Busy,
    /// The call's wait timeout passed before it could start.
    #[error("timed out waiting for the throttle")]
    WaitTimeout,
    /// The call ran for its run timeout, and its future was dropped.
    #[error("the throttled call ran for too long and was cancelled")]
    RunTimeout,
    /// Only from a [`ClusterThrottle`](crate::cluster::ClusterThrottle): the node could not renew
    /// its lease, so the call's future was dropped before its permit could go to another node.
    #[error("the node lost its permit under the cluster throttle, and the call was cancelled")]
    Lost,
}

/// A setting that cannot work. The message names it and says what it must be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{setting}` must be {wanted}")]
pub struct LimitsError {
    setting: &'static str,
    wanted: &'static str,
}

impl LimitsError {
    pub(super) fn new(setting: &'static str, wanted: &'static str) -> Self {
        Self { setting, wanted }
    }

    pub(super) fn at_least_one(setting: &'static str, value: u64) -> Result<(), Self> {
        match value {
            0 => Err(Self::new(setting, "at least 1")),
            _ => Ok(()),
        }
    }
}
