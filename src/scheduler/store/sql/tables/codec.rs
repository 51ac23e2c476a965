//! Values as the text that is stored.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::scheduler::data::map::JobData;
use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::job::key::JobKey;
use crate::scheduler::trigger::timing::Timing;

/// For values that JSON can always hold.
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

/// It fails for a zone that has no name.
pub(crate) fn encode_timing(job: &JobKey, timing: &Timing) -> Result<String> {
    serde_json::to_string(timing).map_err(|error| SchedulerError::invalid(job, error))
}

pub(crate) fn encode_data(data: &JobData) -> Option<String> {
    (!data.is_empty()).then(|| encode(data))
}

pub(crate) fn decode_data(text: Option<&str>) -> Result<JobData, String> {
    text.map_or(Ok(JobData::new()), decode)
}
