//! What the host tells its listeners about services.

use std::time::Duration;

use jiff::Timestamp;

use super::error::Failure;
use super::listeners::EventStream;

/// Something that happened to a service.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServiceEvent {
    /// The name of the service or supervisor.
    pub service: String,
    /// When, by the host's clock.
    pub at: Timestamp,
    /// What happened.
    pub kind: ServiceEventKind,
}

/// What happened to a service. A supervisor has only `Failed`, `Restarting` and `GaveUp`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ServiceEventKind {
    /// Its `start` is being called.
    Starting,
    /// It is running.
    #[non_exhaustive]
    Started {
        /// How long `start` and any wait for its [`ReadySignal`](crate::ReadySignal) took.
        took: Duration,
    },
    /// Its `execute` returned `Ok` of its own accord.
    Finished,
    /// A call failed, panicked or missed its deadline.
    Failed(Failure),
    /// Its restart policy will start it again.
    #[non_exhaustive]
    Restarting {
        /// The back-off.
        delay: Duration,
        /// How many restarts there have been since it last ran steadily, this one included.
        in_a_row: u32,
    },
    /// Its restart policy will not start it again, so the failure escalates.
    #[non_exhaustive]
    GaveUp {
        /// Why the policy gave up.
        reason: String,
    },
    /// It has been told to stop.
    Stopping,
    /// It has stopped, or its `start` has given up as it was told to.
    #[non_exhaustive]
    Stopped {
        /// How long the wait for `execute`, and `stop`, took.
        took: Duration,
    },
}

/// What happens to a host's services.
pub type ServiceEvents = EventStream<ServiceEvent>;
