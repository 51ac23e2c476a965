//! Converting values to and from their stored JSON text.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::scheduler::model::{JobKey, Outcome, Result, SchedulerError, Timing};

/// Only for values that always serialise to JSON. Panics otherwise.
pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> String {
    serde_json::to_string(value).expect("it has only text keys, and no zone")
}

pub(crate) fn decode<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| error.to_string())
}

/// Leaves out what has its default value. A setting that a later version adds then does not make
/// an unchanged declaration look new.
pub(crate) fn encode_settings<T: Serialize + Default + PartialEq>(settings: &T) -> String {
    let plain = T::default();
    if *settings == plain {
        return "{}".into();
    }
    let (mut settings, plain) = (serde_json::json!(settings), serde_json::json!(plain));
    if let Value::Object(entries) = &mut settings {
        entries.retain(|name, value| plain[name] != *value);
    }
    settings.to_string()
}

/// Fails if the timing's zone has no name.
pub(crate) fn encode_timing(job: &JobKey, timing: &Timing) -> Result<String> {
    serde_json::to_string(timing).map_err(|error| SchedulerError::invalid(job, error))
}

pub(crate) fn encode_outcome(outcome: &Outcome) -> Option<String> {
    (!outcome.is_success()).then(|| encode(outcome))
}

pub(crate) fn decode_outcome(text: Option<&str>) -> Outcome {
    let unreadable = |error| Outcome::Failed(format!("its outcome cannot be read: {error}"));
    text.map_or(Ok(Outcome::Succeeded), decode)
        .unwrap_or_else(unreadable)
}
