//! Refusals and failures, as JSON responses.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hostling::ControlError;
use hostling::scheduler::SchedulerError;
use serde_json::json;

/// Below the 10 s that Prometheus allows a scrape by default.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Result<T> = std::result::Result<T, Problem>;

#[derive(Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    message: String,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<SchedulerError> for Problem {
    fn from(error: SchedulerError) -> Self {
        use SchedulerError::*;
        let status = match error {
            UnknownJob(_) | UnknownTrigger(..) | UnknownRun(_) => StatusCode::NOT_FOUND,
            InvalidJob { .. } | InvalidSetup(_) => StatusCode::BAD_REQUEST,
            KeyInUse(..) => StatusCode::CONFLICT,
            ShutDown | Store(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format!("{:#}", anyhow::Error::new(error)))
    }
}

impl From<ControlError> for Problem {
    fn from(error: ControlError) -> Self {
        let status = match error {
            ControlError::Unknown(_) => StatusCode::NOT_FOUND,
            ControlError::NotRunning | ControlError::HostStopping => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::CONFLICT,
        };
        Self::new(status, format!("{:#}", anyhow::Error::new(error)))
    }
}

impl From<getrandom::Error> for Problem {
    fn from(error: getrandom::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.message }))).into_response()
    }
}

/// Awaits a call to the scheduler, but not for as long as a store that is away might take.
pub(crate) async fn in_time<T>(
    call: impl Future<Output = std::result::Result<T, impl Into<Problem>>>,
) -> Result<T> {
    match tokio::time::timeout(STORE_TIMEOUT, call).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the job store did not answer within {STORE_TIMEOUT:?}"),
        )),
    }
}
