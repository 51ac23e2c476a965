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
pub(crate) async fn is_allowed(site: &Site, request: &HeaderMap) -> bool {
    let Some(token) = &site.token else {
        return true;
    };
    if let Some(candidate) = headers::token(request) {
        return token.is(candidate);
    }
    for session in session::sessions(token, request) {
        if !site.signed_out.has(&session).await {
            return true;
        }
    }
    false
}

/// A browser would take a 401 to mean that its password for a proxy is wrong, and forget it.
pub(crate) fn challenge(request: &HeaderMap, body: impl IntoResponse) -> Response {
    let status = match headers::credentials(request, "basic") {
        Some(_) => StatusCode::FORBIDDEN,
        None => StatusCode::UNAUTHORIZED,
    };
    (status, [(WWW_AUTHENTICATE, "Bearer")], body).into_response()
}

pub(crate) async fn require_token(
    State(site): SiteState,
    request: Request,
    next: Next,
) -> Response {
    if is_allowed(&site, request.headers()).await {
        return next.run(request).await;
    }
    let why = "the token is missing or wrong; send it as `Authorization: Bearer TOKEN` or \
               `Hostling-Token: TOKEN`";
    challenge(
        request.headers(),
        Problem::new(StatusCode::UNAUTHORIZED, why),
    )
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
