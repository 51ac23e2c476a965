//! What the builders accept as data.

use serde::Serialize;
use serde::de::Error;
use serde_json::{Map, Value};

use super::error::DataError;
use super::map::JobData;

/// Data for a job, a trigger or a request: pairs, a JSON object, or a reference to a serde type.
///
/// What is not a struct or a map is refused when the job or trigger is added, or the run requested.
///
/// ```
/// use hostling::scheduler::RunRequest;
///
/// #[derive(serde::Serialize)]
/// struct Charge {
///     customer: u32,
/// }
///
/// let request = RunRequest::new("charge")
///     .data(&Charge { customer: 7 })
///     .data(serde_json::json!({ "cents": 950, "currency": "EUR" }))
///     .data([("note", "first month")]);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be used as job data",
    note = "pass a reference to a type that implements `Serialize`, a `json!` object, or pairs such as `[(\"key\", 1)]`"
)]
pub trait IntoJobData {
    /// Converts it, or says why it is not a set of named values.
    fn into_job_data(self) -> Result<JobData, DataError>;
}

impl IntoJobData for JobData {
    fn into_job_data(self) -> Result<JobData, DataError> {
        Ok(self)
    }
}

impl<K: Into<String>, V: Serialize, const N: usize> IntoJobData for [(K, V); N] {
    fn into_job_data(self) -> Result<JobData, DataError> {
        (self.into_iter()).try_fold(JobData::new(), |data, (key, value)| {
            let key = key.into();
            match serde_json::to_value(value) {
                Ok(value) => Ok(data.with(key, value)),
                Err(error) => Err(DataError::custom(error).under(key)),
            }
        })
    }
}

impl IntoJobData for Map<String, Value> {
    fn into_job_data(self) -> Result<JobData, DataError> {
        Ok(self.into())
    }
}

impl IntoJobData for Value {
    fn into_job_data(self) -> Result<JobData, DataError> {
        JobData::from_json(self)
    }
}

impl<T: Serialize + ?Sized> IntoJobData for &T {
    fn into_job_data(self) -> Result<JobData, DataError> {
        JobData::from_value(self)
    }
}

/// Converts `data` for a builder. An error is kept inside the result, for `JobData::check` to report.
pub(crate) fn deferring_errors(data: impl IntoJobData) -> JobData {
    data.into_job_data().unwrap_or_else(JobData::refused)
}
