//! The token check and the read-only mode.

use axum::extract::{Request, State};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::{headers, session};
use crate::problem::{Problem, Result};
use crate::site::{Site, SiteState};

/// A request that brings a token is judged by that alone, whatever its cookies.
pub(crate) fn is_allowed(site: &Site, request: &HeaderMap) -> bool {
    (site.token.as_ref()).is_none_or(|token| match headers::bearer(request) {
        Some(candidate) => token.is(candidate),
        None => session::is_open(token, request),
    })
}

pub(crate) fn challenge(body: impl IntoResponse) -> Response {
    let scheme = [(WWW_AUTHENTICATE, "Bearer")];
    (StatusCode::UNAUTHORIZED, scheme, body).into_response()
}

pub(crate) async fn require_token(
    State(site): SiteState,
    request: Request,
    next: Next,
) -> Response {
    if is_allowed(&site, request.headers()) {
        return next.run(request).await;
    }
    challenge(Problem::new(
        StatusCode::UNAUTHORIZED,
        "the token is missing or wrong; send it as `Authorization: Bearer TOKEN`",
    ))
}

pub(crate) async fn require_writable(
    State(site): SiteState,
    request: Request,
    next: Next,
) -> Result<Response> {
    if site.read_only {
        let why = "this dashboard is read-only";
        return Err(Problem::new(StatusCode::FORBIDDEN, why));
    }
    Ok(next.run(request).await)
}
