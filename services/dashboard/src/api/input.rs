//! Extractors that refuse in the API's own format.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use hostling::scheduler::RunId;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::guard::headers::text;
use crate::problem::{Problem, Result};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The query string.
pub(crate) struct Params<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self> {
        match Query::try_from_uri(&request.uri) {
            Ok(Query(params)) => Ok(Self(params)),
            Err(refusal) => Err(Problem::bad_request(refusal.body_text().replacen(
                "Failed to deserialize query string",
                "the parameters are not valid",
                1,
            ))),
        }
    }
}

/// A JSON body of at most 2 MiB, which is axum's default.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        // No HTML form can send this type, which is a second guard against other sites.
        let kind = text(request.headers(), CONTENT_TYPE).and_then(|kind| kind.split(';').next());
        if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
            let why = "send the body with `Content-Type: application/json`";
            return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        let bytes = tokio::time::timeout(BODY_TIMEOUT, Bytes::from_request(request, state))
            .await
            .map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive"))?
            .map_err(|refusal| Problem::new(refusal.status(), refusal.body_text()))?;
        match Json::from_bytes(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)) {
            Ok(Json(body)) => Ok(Self(body)),
            Err(refusal) => Err(Problem::bad_request(refusal.body_text())),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OneRun {
    pub(super) run: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OneService {
    pub(super) service: String,
}

pub(super) fn run_id(text: &str) -> Result<RunId> {
    (text.trim().parse()).map_err(|_| Problem::bad_request(format!("{text:?} is not a run id")))
}
