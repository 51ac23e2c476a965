//! Keeps other sites from using an operator's browser, which would send its cookies along.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{HOST, ORIGIN};
use axum::middleware::Next;
use axum::response::Response;

use super::headers::text;
use crate::problem::{Problem, Result};

pub(crate) async fn refuse(request: Request, next: Next) -> Result<Response> {
    if is_from_elsewhere(&request) && !is_link(&request) {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "requests from other sites are refused; a proxy must pass the Host header on",
        ));
    }
    Ok(next.run(request).await)
}

/// Browsers send `Sec-Fetch-Site` only over HTTPS and to loopback, but `Origin` with every action.
/// A client that sends neither is no browser, and has no one else's cookies.
fn is_from_elsewhere(request: &Request) -> bool {
    let headers = request.headers();
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let own = text(headers, HOST).or(request.uri().authority().map(|own| own.as_str()));
    let origin = text(headers, ORIGIN).and_then(|origin| origin.split_once("://"));
    headers.contains_key(ORIGIN)
        && !(origin.zip(own)).is_some_and(|((_, theirs), own)| is_same(theirs, own))
}

/// nginx's `Host $host` drops the port. Another port's page still cannot act: every action needs a
/// header or a method that a browser asks permission for, and none is given.
fn is_same(origin: &str, host: &str) -> bool {
    let without_port = origin.rsplit_once(':').map_or(origin, |(name, _)| name);
    origin.eq_ignore_ascii_case(host) || without_port.eq_ignore_ascii_case(host)
}

/// Following a link changes nothing, and shows the other site nothing.
fn is_link(request: &Request) -> bool {
    request.method().is_safe() && text(request.headers(), "sec-fetch-dest") == Some("document")
}
