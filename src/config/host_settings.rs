//! The `[host]` section.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::duration::NonZeroDuration;

/// What is absent leaves the host's default in force.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct HostSettings {
    pub(crate) shutdown_timeout: Option<Duration>,
    #[serde(deserialize_with = "non_zero")]
    pub(crate) start_timeout: Option<Duration>,
    pub(crate) concurrent_start: Option<bool>,
    pub(crate) concurrent_stop: Option<bool>,
    pub(crate) unready_delay: Option<Duration>,
}

fn non_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    Ok(Some(NonZeroDuration::deserialize(deserializer)?.get()))
}
