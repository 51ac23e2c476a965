//! The throttle, through its public API. Times are milliseconds of paused time.

mod batcher;
mod cancellation;
mod chaining;
mod cluster_calls;
mod groups;
mod hosted;
#[cfg(feature = "tower")]
mod layer;
mod live_changes;
mod pacing;
mod properties;
mod retries;
mod runtimes;
mod settings;
mod support;
mod watching;
