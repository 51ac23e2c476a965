//! What a trigger gives to the runs that it starts.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::scheduler::model::data::map::JobData;
use crate::throttle::priority::Priority;

pub(crate) const DEFAULT_NAME: &str = "default";

/// A trigger's name within its job. The usual one, `default`, takes no allocation.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) struct TriggerName(Option<Arc<String>>);

impl TriggerName {
    pub(crate) fn as_str(&self) -> &str {
        self.0.as_deref().map_or(DEFAULT_NAME, String::as_str)
    }
}

impl From<String> for TriggerName {
    fn from(name: String) -> Self {
        Self((name != DEFAULT_NAME).then(|| Arc::new(name)))
    }
}

impl From<TriggerName> for String {
    fn from(name: TriggerName) -> Self {
        name.as_str().into()
    }
}

impl fmt::Debug for TriggerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// Everything about a trigger but its timing. Stores keep it as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TriggerSettings {
    pub(crate) name: TriggerName,
    pub(crate) data: JobData,
    pub(crate) priority: Priority,
    pub(crate) jitter: Duration,
    /// How many runs it starts in all.
    pub(crate) times: Option<u32>,
}

impl TriggerSettings {
    /// How long to hold back the run of a tick, drawn anew each time.
    pub(crate) fn draw_jitter(&self) -> Duration {
        if self.jitter.is_zero() {
            return Duration::ZERO;
        }
        self.jitter.mul_f64(fastrand::f64())
    }
}
